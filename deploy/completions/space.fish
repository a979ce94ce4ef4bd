# Completes from the program's own help and listings, so it never goes out of date.

function __space_choices
    set -l words (commandline -opc)
    if not set -q words[2]
        $words[1] --help | string replace -rf '^  ([a-z]\S*) +' '$1\t'
    else if contains -- -- $words
        return
    else if string match -q -- '-*' (commandline -ct)
        $words[1] help $words[2] 2>/dev/null | grep -oP '^ +(-\w, )?\K--[\w-]+'
    else if $words[1] help $words[2] 2>/dev/null | string match -q '  space *SANDBOX*'
        $words[1] ls --json 2>/dev/null | grep -oP '"(id|name)": ?"\K[\w.-]+(?=")'
    end
end

complete -c space -n __fish_use_subcommand -f
complete -c space -a '(__space_choices)'
