"""Where fairpack's files are unless the site says otherwise."""

SETTINGS_VARIABLE = "FAIRPACK_CONFIG"
SETTINGS_FILE = "/etc/fairpack/fairpack.toml"
MAX_SETTINGS_MIB = 1
STATE_FILE = "/var/lib/fairpack/state.db"
PUBLISH_DIR = "/var/lib/fairpack/public"
TABLE_NAME = "table.txt"
