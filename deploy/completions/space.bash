# shellcheck shell=bash
# Completes from the program's own help and listings, so it never goes out of date.

_space() {
    local program=$1 word=$2 verb=${COMP_WORDS[1]} help choices=
    [[ " ${COMP_WORDS[*]:0:COMP_CWORD} " != *' -- '* ]] || return 0
    if ((COMP_CWORD == 1)); then
        choices=$("$program" --help | awk '/^  [a-z]/ {print $1}')
    else
        help=$("$program" help "$verb" 2>/dev/null)
        if [[ $word == -* ]]; then
            choices=$(grep -oP '^ +(-\w, )?\K--[\w-]+' <<<"$help")
        elif grep -q '^  space .*SANDBOX' <<<"$help"; then
            # Whoever creates a sandbox picks its name, so only plain ones reach the command line.
            choices=$("$program" ls --json 2>/dev/null | grep -oP '"(id|name)": ?"\K[\w.-]+(?=")')
        fi
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _space space
