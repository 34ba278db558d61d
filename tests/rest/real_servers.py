"""Servers that others wrote: `python real_servers.py` prints two ports, and ends with its input.

The first is Django REST Framework's, with OAuth2 and Strawberry; the second is Datasette's.
"""

import json
import socket
import sqlite3
import sys
import threading
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import django
from django.conf import settings

TREES = 57
CLIENT = {"client_id": "levada", "client_secret": "throwaway-secret"}
urlpatterns = []


def start_django():
    settings.configure(
        SECRET_KEY="throwaway",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF=__name__,
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "django.db"}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        SPECTACULAR_SETTINGS={
            "OAUTH2_FLOWS": ["clientCredentials"],
            "OAUTH2_TOKEN_URL": "/token",
            "DISABLE_ERRORS_AND_WARNINGS": True,
        },
        REST_FRAMEWORK={
            "PAGE_SIZE": 20,
            "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
            "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
            "DEFAULT_AUTHENTICATION_CLASSES": [
                "oauth2_provider.contrib.rest_framework.OAuth2Authentication"
            ],
        },
    )
    django.setup()
    from django.apps import apps
    from django.contrib.auth.models import Group
    from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
    from django.core.wsgi import get_wsgi_application
    from django.db import connection
    from oauth2_provider.models import Application

    with connection.schema_editor() as editor:  # Far quicker than the migrations.
        for model in apps.get_models():
            editor.create_model(model)
    Group.objects.bulk_create(Group(name=f"tree {number}") for number in range(TREES))
    kind = {"client_type": "confidential", "authorization_grant_type": "client-credentials"}
    Application.objects.create(**CLIENT, **kind)
    urlpatterns.extend([*rest_routes(Group), graphql_route()])
    server = ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler)
    server.set_app(get_wsgi_application())
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def rest_routes(table):
    from django.contrib.contenttypes.models import ContentType
    from django.urls import path
    from drf_spectacular.views import SpectacularAPIView
    from oauth2_provider.contrib.rest_framework import TokenHasScope
    from oauth2_provider.views import TokenView
    from rest_framework import generics, pagination, serializers

    class Tree(serializers.ModelSerializer):
        class Meta:
            model, fields = table, ["id", "name"]

    class Trees(generics.ListCreateAPIView):
        queryset, serializer_class, required_scopes = table.objects.order_by("id"), Tree, ["read"]

        def get_serializer(self, *instances, **options):
            many = {"many": True} if "data" in options else {}
            return super().get_serializer(*instances, **options | many)

    class Cursors(pagination.CursorPagination):
        ordering = "id"

    numbered = {"pagination_class": pagination.PageNumberPagination}

    class Younger(Trees):
        def get_queryset(self):
            return self.queryset.filter(id__gt=self.kwargs.get("tree_pk", 0), id__lte=TREES)[:2]

    class Tag(serializers.ModelSerializer):
        class Meta:
            model, fields = ContentType, ["id", "app_label", "model"]

    tags = {"queryset": ContentType.objects.all(), "serializer_class": Tag}
    private = {"permission_classes": [TokenHasScope]}
    described = [
        path("api/trees/", Trees.as_view(**private, **numbered)),
        path("api/trees/<int:tree_pk>/younger/", Younger.as_view(**private, pagination_class=None)),
        path("api/offset/", Trees.as_view(pagination_class=pagination.LimitOffsetPagination)),
        path("api/cursor/", Trees.as_view(pagination_class=Cursors)),
    ]
    return [
        *described,
        path("schema", SpectacularAPIView.as_view(patterns=described)),
        path("page", Trees.as_view(**numbered)),
        path("offset", Trees.as_view(pagination_class=pagination.LimitOffsetPagination)),
        path("cursor", Trees.as_view(pagination_class=Cursors)),
        path("private", Trees.as_view(permission_classes=[TokenHasScope], **numbered)),
        path("tags/", generics.ListCreateAPIView.as_view(**tags)),
        path("tags/<int:pk>/", generics.RetrieveUpdateDestroyAPIView.as_view(**tags)),
        path("token", TokenView.as_view()),
        path("assertion", token_for_assertion),
    ]


def token_for_assertion(request):
    """RFC 7523, which the toolkit lacks. Another library than Levada's checks the signature."""
    from django.http import JsonResponse
    from django.utils import timezone
    from jwcrypto import common, jwk, jwt
    from oauth2_provider.models import AccessToken

    key = jwk.JWK.from_pem(Path("account.pem").read_bytes())
    claims = {"iss": "robot", "aud": request.build_absolute_uri(), "exp": None}
    try:
        signed = jwt.JWT(jwt=request.POST["assertion"], key=key, check_claims=claims)
    except common.JWException:
        return JsonResponse({"error": "invalid_grant"}, status=400)
    expires, token = timezone.now() + timedelta(minutes=1), json.loads(signed.claims)["jti"]
    AccessToken.objects.create(token=token, expires=expires, scope="read")
    return JsonResponse({"access_token": token, "expires_in": 60})


def graphql_route():
    import strawberry
    from django.urls import path
    from strawberry import relay
    from strawberry.django.views import GraphQLView
    from strawberry.schema.config import StrawberryConfig

    @strawberry.type
    class Tree(relay.Node):
        number: relay.NodeID[int]
        height: int

    @strawberry.type
    class Query:
        @relay.connection(relay.ListConnection[Tree])
        def trees(self) -> list[Tree]:
            return [Tree(number=number, height=number + 1) for number in range(TREES)]

    schema = strawberry.Schema(Query, config=StrawberryConfig(relay_max_results=20))
    return path("graphql", GraphQLView.as_view(schema=schema))


def start_datasette():
    import uvicorn
    from datasette import handle_exception
    from datasette.app import Datasette

    handle_exception.rich = None  # It would take seconds to draw each refusal's traceback.
    with closing(sqlite3.connect("park.db")) as database, database:
        for table, count in (("trees", TREES), ("ponds", 3)):
            database.execute(f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, kind TEXT)")
            kinds = [(["oak", "elm"][number % 2],) for number in range(count)]
            database.executemany(f"INSERT INTO {table} (kind) VALUES (?)", kinds)
    listener = socket.create_server(("127.0.0.1", 0))
    app = Datasette(["park.db"], settings={"default_page_size": 20}).app()
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    return listener.getsockname()[1]


if __name__ == "__main__":
    print(start_django(), start_datasette(), flush=True)
    sys.stdin.read()
