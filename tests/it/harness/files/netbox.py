"""NetBox's configuration. Its database and its Redis are sockets in folders of the test."""

import os

ALLOWED_HOSTS = ["*"]
SECRET_KEY = "it-guards-nothing-" * 3
API_TOKEN_PEPPERS = {1: SECRET_KEY}
DATABASES = {
    "default": {
        "NAME": "postgres",
        "USER": "rackd",
        "HOST": os.environ["DATABASE_FOLDER"],
        "CONN_MAX_AGE": 300,
    }
}
_redis = {"URL": "unix://" + os.environ["REDIS_SOCKET"]}
REDIS = {"tasks": _redis, "caching": _redis}
# Small, so that a few machines need several pages.
MAX_PAGE_SIZE = 5
ISOLATED_DEPLOYMENT = True
CENSUS_REPORTING_ENABLED = False
LOGGING = {
    "version": 1,
    "handlers": {"log": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["log"], "level": "WARNING"},
}
