# Completes the opdock command in bash. Every word comes from the command itself.

# Those on the lines of `opdock list` that the sed script picks, under the config being typed.
_opdock_listed() {
    local i config=()
    for ((i = 1; i < ${#words[@]} - 2; i++)); do
        [[ ${words[i]} == --config ]] && config=(--config "${words[i + 1]}")
    done
    "${words[0]/#\~/$HOME}" list "${config[@]}" 2>/dev/null | sed -n "$1"
}

_opdock() {
    local words current previous command='' word help offers=''
    # COMP_WORDS is also split at the ":" of a device and the "=" of a flag.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} == [[:space:]] ]] && words+=('')
    current=${words[-1]} previous=${words[-2]}
    help=$("${words[0]/#\~/$HOME}" --help 2>/dev/null) || return
    for word in "${words[@]:1:${#words[@]}-2}"; do
        [[ ! $command && $word =~ ^[a-z]+$ && $help == *$'\n'"  $word  "* ]] && command=$word
    done

    case $previous in
    --device) offers=$(_opdock_listed '/^Devices/,/^$/s/^  \([^ :]*\)\(:[0-9]*\) .*/\1 \1\2/p') ;;
    --plugin) offers=$(_opdock_listed '/^Plugins/,/^$/s/^  \([^ ]\+\) .*/\1/p') ;;
    --impl) offers="reference $(_opdock_listed '/^Ops/,/^$/s/^    [^ ]\+ //p')" ;;
    --flag)
        offers=$(_opdock_listed '/^Flags/,/^$/s/^  \([^ :]\+\):.*/\1=/p')
        compopt -o nospace 2>/dev/null
        ;;
    *)
        if [[ $previous == -* && $help =~ \ "$previous"(,\ --[a-z]+)?\ [A-Z] ]]; then
            : # it takes a file or a number
        elif [[ $current == -* ]]; then
            offers=$("${words[0]/#\~/$HOME}" ${command:+"$command"} --help |
                sed -n 's/^  \(-., \)\?\(--[a-z]*\).*/\2/p')
        elif [[ ! $command ]]; then
            offers=$(sed -n '/^Commands/,/^$/s/^  \([a-z]*\) .*/\1/p' <<<"$help")
        elif [[ $command != list && ($command != run || $previous == run) ]]; then
            offers=$(_opdock_listed '/^Ops/,/^$/s/^  \([^ (]*\)(.*/\1/p')
        fi
        ;;
    esac

    # Not by compgen -W, which would expand what a plugin calls itself.
    COMPREPLY=()
    read -d '' -ra words <<<"$offers"
    for word in "${words[@]}"; do
        [[ $word == "$current"* ]] && COMPREPLY+=("${word#"${current%"${current##*:}"}"}")
    done
    return 0
}

complete -o default -F _opdock opdock
