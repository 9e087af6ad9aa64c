"""The load client. It needs only the OpenAI routes of a server."""
