"""The conversation with the API server. Nothing here knows the store."""
