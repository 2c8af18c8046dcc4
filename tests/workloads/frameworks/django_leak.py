"""The Django site, with a middleware that caches each page under its whole URL and evicts nothing."""

import django_shop
from django.conf import settings
from django.core.wsgi import get_wsgi_application

PAGES = {}


def remember(get_response):
    def middleware(request):
        response = get_response(request)
        PAGES[request.get_full_path()] = response.content * 20  # the leak
        return response

    return middleware


settings.MIDDLEWARE = [*django_shop.settings.MIDDLEWARE, f"{__name__}.remember"]
application = get_wsgi_application()
