# Settings for sushy-emulator: one system, whose changes go to $LISTENER.
import os

SUSHY_EMULATOR_LISTEN_IP = "0.0.0.0"
SUSHY_EMULATOR_LISTEN_PORT = 443
SUSHY_EMULATOR_SSL_CERT = os.path.abspath("certificate")
SUSHY_EMULATOR_SSL_KEY = os.path.abspath("key")
SUSHY_EMULATOR_AUTH_FILE = os.path.abspath("users")
SUSHY_EMULATOR_STATE_DIR = os.path.abspath("state")
SUSHY_EMULATOR_FAKE_DRIVER = True
SUSHY_EMULATOR_FAKE_SYSTEMS = [
    {
        "uuid": "00000000-0000-4000-8000-000000000001",
        "name": "node",
        "power_state": "Off",
        "external_notifier": True,
        "nics": [],
    }
]
EXTERNAL_NOTIFICATION_URL = os.environ["LISTENER"]
