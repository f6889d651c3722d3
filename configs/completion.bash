# Bash completion for both commands. Install as /etc/bash_completion.d/fairpack, or source it from ~/.bashrc.
# Neither is run until Tab is pressed, so a login waits for nothing.

_fairpack() {
    eval "$(_FAIRPACK_COMPLETE=bash_source "$1")" && _fairpack_completion "$@"
}

# Options come from the wrapper's help and from sbatch itself. Any other word is a file.
_fairpack_sbatch() {
    [[ $2 == --* ]] || return 0
    local options
    options=$("$1" --fp-help | grep -o '^  --fp-[a-z-]*'; "$1" --autocomplete="$2" 2> /dev/null < /dev/null)
    mapfile -t COMPREPLY < <(compgen -W "${options//=/}" -- "$2")
}

complete -o nosort -F _fairpack fairpack
complete -o default -F _fairpack_sbatch fairpack-sbatch
