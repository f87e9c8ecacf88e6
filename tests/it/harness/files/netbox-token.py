"""For `netbox shell`: makes an administrator, whose token is the one in TOKEN."""

import os

from users.models import Token, User

key, secret = os.environ["TOKEN"].removeprefix("nbt_").split(".")
user = User.objects.create(username="rackd", is_superuser=True)
Token(user=user, key=key, token=secret).save()
