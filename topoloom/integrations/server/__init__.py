"""A team behind an OpenAI-compatible HTTP API, and the studio's pages for its runs."""

from topoloom.errors import needs_extra

with needs_extra("serve", "The server"):
    from topoloom.integrations.server.app import create_app, create_studio
    from topoloom.integrations.server.listening import listen, serve, url_of

__all__ = ["create_app", "create_studio", "listen", "serve", "url_of"]
