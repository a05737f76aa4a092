"""The studio: pages that list, draw and act on a store's runs. `serve` has the same pages."""

from topoloom.integrations.server.studio.actions import Actions
from topoloom.integrations.server.studio.pages import error_page
from topoloom.integrations.server.studio.routes import studio_routes

__all__ = ["Actions", "error_page", "studio_routes"]
