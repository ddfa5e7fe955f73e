"""The two ways to a server, and a `Link` over them that reconnects."""
