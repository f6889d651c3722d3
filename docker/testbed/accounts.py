"""Shell scripts that set up the test cluster's accounts, and put them back after a test."""

from testbed.recipe import ACCOUNT_OF, ADMIN, Recipe

_LIMITS = ["GrpJobs", "MaxJobs", "MaxSubmitJobs", "MaxWall"]
_COLUMNS = ["Account", "User", "ParentName", "Share", "QOS", "DefaultQOS", "GrpTRES", "MaxTRES", *_LIMITS]
LISTING = f"""
sacctmgr -nP show assoc format={",".join(_COLUMNS)}
sacctmgr -nP show qos
sacctmgr -nP show user format=User,Admin,DefaultAccount
"""


def creation_script(recipe: Recipe) -> str:
    lines = []
    if recipe.managed_qos:
        lines.append("add qos " + ",".join(f"fp-{account}" for account in ACCOUNT_OF.values()))
    for user, account in ACCOUNT_OF.items():
        qos = f"qos=normal,fp-{account} DefaultQOS=fp-{account}" if recipe.managed_qos else ""
        lines += [f"add account {account} {qos}", f"add user {user} account={account}"]
    lines.append(f"add user {ADMIN} account=root AdminLevel=Admin")
    return " && ".join(f"sacctmgr -i {line}" for line in lines)


def restoring_script(recipe: Recipe) -> str:
    """Delete all but root and the QoS normal, and begin again."""
    no_tres = ",".join(
        f"{name}=-1" for name in ["cpu", "gres/gpu", *(f"gres/gpu:{t}" for t in recipe.gpu_types)]
    )
    no_limits = " ".join([f"GrpTRES={no_tres}", f"MaxTRES={no_tres}", *(f"{name}=-1" for name in _LIMITS)])
    return f"""
others() {{ sacctmgr -nP show $1 format=$2 | grep -vx $3 | paste -sd,; }}
sacctmgr -i delete user name=$(others user User root)
sacctmgr -i delete account name=$(others account Account root)
[[ -z $(others qos Name normal) ]] || sacctmgr -i delete qos name=$(others qos Name normal)
sacctmgr -i modify qos normal set {no_limits} MaxTRESPerUser={no_tres} Flags=-1 Priority=0
{creation_script(recipe)} || exit
# An association that is added again comes back with the limits that it had when it was deleted.
sacctmgr -i modify account name=$(others account Account root) set {no_limits}
sacctmgr -i modify user name=$(others user User root) set {no_limits}
true  # "Nothing modified" is no failure
"""
