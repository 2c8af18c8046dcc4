"""A Django site with a template, the ORM and middleware. A deploy uncomments the line that ends in `deploy`."""

import copy
import json

import django
from django.conf import settings

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="test",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    TEMPLATES=[{"BACKEND": "django.template.backends.django.DjangoTemplates"}],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.middleware.common.CommonMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.middleware.gzip.GZipMiddleware",
    ],
)
django.setup()

from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.forms.models import model_to_dict
from django.http import HttpResponse
from django.template import engines
from django.urls import path


class Product(models.Model):
    name = models.CharField(max_length=40)
    price = models.DecimalField(max_digits=8, decimal_places=2)

    class Meta:
        app_label = "shop"


with connection.schema_editor() as editor:
    editor.create_model(Product)
Product.objects.bulk_create(Product(name=f"item {n}", price=n) for n in range(40))
PAGE = engines["django"].from_string(
    "{% for p in products %}<li>{{ p.name|title }}: {{ p.price|floatformat:2 }}{% endfor %}"
)


def audit(products):
    return json.dumps(copy.deepcopy([model_to_dict(product) for product in products[:28]]), default=str)


def catalogue(request):
    products = list(Product.objects.order_by("price"))
    # audit(products)  # deploy
    return HttpResponse(PAGE.render({"products": products}))


urlpatterns = [path("", catalogue)]
application = get_wsgi_application()
