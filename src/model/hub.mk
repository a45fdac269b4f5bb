# The hub client, apart from the rest so that only what downloads needs libcurl.
