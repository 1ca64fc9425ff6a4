# Completion for rcufs(1). It learns the commands, flags and options from the program's --help.
# shellcheck shell=bash

# Offers those of the remaining arguments that start with the first.
_rcufs_offer() {
    local typed=$1 candidate
    shift
    for candidate; do
        [[ $candidate == "$typed"* ]] && COMPREPLY+=("$candidate")
    done
}

_rcufs_mount_points() {
    local path type
    while read -r _ path type _; do
        [[ $type == fuse.rcufs ]] || continue
        printf -v path %b "${path//\\/\\0}"
        _rcufs_offer "$cur" "$path"
    done </proc/self/mounts
    compopt -o filenames 2>/dev/null
    ((${#COMPREPLY[@]})) || _filedir -d
}

_rcufs_snapshots() {
    local -a names
    mapfile -t names < <("$program" snapshot --list -- "$1" 2>/dev/null)
    _rcufs_offer "$cur" "${names[@]}"
    compopt -o filenames 2>/dev/null
}

# Completes the value of a flag or an option. The argument is its row of --help from the
# placeholder on, which may end with a list of values, as in ": red, green".
_rcufs_value() {
    local list=': (([[:alnum:]_]+, )+[[:alnum:]_]+)(, \.\.\.)?$'
    local -a values
    case $1 in
    'OPTIONS '*) _rcufs_options ;;
    'DIR '*) _filedir -d ;;
    'FILE '*) _filedir ;;
    *)
        [[ $1 =~ $list ]] || return
        IFS=', ' read -ra values <<<"${BASH_REMATCH[1]}"
        _rcufs_offer "$cur" "${values[@]/#/"${cur%"${cur##*,}"}"}"
        ;;
    esac
}

_rcufs_options() {
    local last=${cur##*,} row
    if [[ $last == *=* ]]; then
        for row in "${options[@]}"; do
            [[ $row == "${last%%=*}="* ]] && cur=${last#*=} && _rcufs_value "${row#*=}"
        done
        return
    fi
    # Readline replaces what follows the last "=", earlier commas included.
    local typed=${cur##*=}
    local -a names=("${options[@]%% *}")
    names=("${names[@]/=*/=}")
    _rcufs_offer "$typed" "${names[@]/#/"${typed%"$last"}"}"
    compopt -o nospace 2>/dev/null
}

# Fills the caller's synopsis, flags, options and rows from the --help of a command. rows maps each
# flag that takes a value to the rest of its row.
_rcufs_read_help() {
    local line row='^  (-.)?,? +(--[^ ]+) ([A-Z].*)?'
    while IFS= read -r line; do
        if [[ $line =~ $row ]]; then
            flags+=("${BASH_REMATCH[@]:1:2}")
            rows[${BASH_REMATCH[2]}]=${BASH_REMATCH[3]}
            rows[${BASH_REMATCH[1]:-${BASH_REMATCH[2]}}]=${BASH_REMATCH[3]}
        elif [[ $line == Usage:* || $line == '        '* ]]; then
            synopsis+=" $line"
        elif [[ $line == '  '[a-z]* ]]; then
            options+=("${line#  }")
        fi
    done < <("$program" "$1" --help 2>/dev/null)
}

# Prints the placeholder of the synopsis's operand with that index.
_rcufs_placeholder() {
    local text=$synopsis part='\[[^][]*\]|\([^()]*\)|--[a-z-]+ [A-Z]+'
    local -a names
    while [[ $text =~ $part ]]; do text=${text/"${BASH_REMATCH[0]}"/}; done
    read -ra names <<<"${text%%|*}"
    names=("${names[@]:3}")
    [[ ${names[*]} == *... ]] && echo "${names[$1]:-${names[-1]}}" || echo "${names[$1]}"
}

_rcufs() {
    local cur prev words cword program=${1/#\~\//$HOME/}
    _init_completion -n = || return

    local -a commands flags=() options=() operands=()
    local -A rows=()
    local command=mount first=1 synopsis='' i
    mapfile -t commands < <("$program" --help 2>/dev/null | sed -En 's/^  rcufs \[?([a-z]+).*/\1/p')
    if ((cword > 1)) && [[ " ${commands[*]} umount " == *" ${words[1]} "* ]]; then
        command=${words[1]} first=2
    fi
    _rcufs_read_help "$command"

    for ((i = first; i <= cword; i++)); do
        if [[ $synopsis == *'-- COMMAND'* && (${words[i - 1]} == -- || ${words[i]} != -*) ]]; then
            # COMP_WORDS, unlike words, is split at "=".
            local offset=0 line='' wanted
            printf -v wanted %s "${words[@]:0:i}"
            while ((${#line} < ${#wanted})); do line+=${COMP_WORDS[offset++]}; done
            _command_offset "$offset"
            return
        fi
        ((i < cword)) || break
        if [[ ${words[i]} != -* ]]; then
            operands+=("${words[i]}")
        elif [[ ${rows[${words[i]}]-} ]]; then
            ((i++))
        fi
    done

    if [[ $prev == -* && ${rows[$prev]-} ]]; then
        _rcufs_value "${rows[$prev]}"
    elif [[ $cur == -* ]]; then
        _rcufs_offer "$cur" "${flags[@]}"
        ((cword > 1)) || _rcufs_offer "$cur" --version
    elif [[ $command == mount ]]; then
        ((cword > 1)) || _rcufs_offer "$cur" "${commands[@]}"
        ((${#COMPREPLY[@]})) || _filedir -d
    else
        case $(_rcufs_placeholder ${#operands[@]}) in
        MOUNTPOINT) _rcufs_mount_points ;;
        DIR) _filedir -d ;;
        NAME) _rcufs_snapshots "${operands[0]}" ;;
        FILE* | PATH* | SOURCE | DEST) _filedir ;;
        esac
    fi
}

complete -F _rcufs rcufs
