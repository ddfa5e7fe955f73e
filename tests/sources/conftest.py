from support.loads import quick_collections  # noqa: F401
