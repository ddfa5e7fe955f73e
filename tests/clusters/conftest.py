import os

# They need root and a scheduler's programs: `make test-clusters`.
collect_ignore_glob = [] if os.environ.get("GRAPHFEED_TEST_CLUSTERS") else ["test_*.py"]
