#compdef space
# Completes from the program's own help and listings, so it never goes out of date.

local program=$words[1] help
local -a verbs

if ((CURRENT == 2)); then
    verbs=(${(f)"$($program --help | sed -nE 's/^  ([a-z][^ ]*) +/\1:/p')"})
    _describe verb verbs
    return
fi
help=$($program help $words[2] 2>/dev/null)
if ((words[(i)--] < CURRENT)); then
    _default
elif [[ $PREFIX == -* ]]; then
    compadd -- $(grep -oP '^ +(-\w, )?\K--[\w-]+' <<<$help)
elif grep -q '^  space .*SANDBOX' <<<$help; then
    compadd -- $($program ls --json 2>/dev/null | grep -oP '"(id|name)": ?"\K[\w.-]+(?=")') || _files
else
    _files
fi
