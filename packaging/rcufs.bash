# Completion for rcufs(1).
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
        _rcufs_offer "$1" "$path"
    done </proc/self/mounts
    compopt -o filenames 2>/dev/null
    ((${#COMPREPLY[@]})) || _filedir -d
}

_rcufs_options() {
    local last=${cur##*,}
    case $last in
    load=* | save=*) cur=${last#*=} && _filedir ;;
    spill=*) cur=${last#*=} && _filedir -d ;;
    crash=*) _rcufs_offer "${last#*=}" strict journal ;;
    *=*) ;;
    *)
        # Readline replaces what follows the last "=", earlier commas included.
        local typed=${cur##*=}
        local -a names=(size= nr_inodes= mode= uid= gid= load= save= mem= spill= threads= spin=
            crash= fsname= ro noexec suid dev allow_other allow_root auto_unmount debug
            colocate nocolocate noprefetch noxattr)
        _rcufs_offer "$typed" "${names[@]/#/"${typed%"$last"}"}"
        compopt -o nospace 2>/dev/null
        ;;
    esac
}

_rcufs_snapshots() {
    local -a names
    mapfile -t names < <("$1" snapshot --list -- "$2" 2>/dev/null)
    _rcufs_offer "$cur" "${names[@]}"
    compopt -o filenames 2>/dev/null
}

_rcufs() {
    local cur prev words cword
    _init_completion -n = || return

    local -a commands=(mount unmount run doctor stats resize clone snapshot rollback save
        remove diff load crashtest crash sync fault)
    local command=mount first=1
    if ((cword > 1)) && [[ " ${commands[*]} " == *" ${words[1]} "* ]]; then
        command=${words[1]} first=2
    fi

    local -a operands=()
    local i
    for ((i = first; i <= cword; i++)); do
        if [[ $command == @(run|crashtest) && (${words[i - 1]} == -- || ${words[i]} != -*) ]]; then
            # COMP_WORDS, unlike words, is split at "=".
            local offset=0 line='' wanted
            printf -v wanted %s "${words[@]:0:i}"
            while ((${#line} < ${#wanted})); do line+=${COMP_WORDS[offset++]}; done
            _command_offset "$offset"
            return
        fi
        ((i < cword)) || break
        case ${words[i]} in
        -o | --options | --at | --save | --setup | --check | --op | --path | --errno) ((i++)) ;;
        --seed | --seeds | --states | --delay | --after | --times | --chance) ((i++)) ;;
        -*) ;;
        *) operands+=("${words[i]}") ;;
        esac
    done

    case $prev in
    -o | --options)
        _rcufs_options
        return
        ;;
    --at)
        _filedir -d
        return
        ;;
    --save)
        _filedir
        return
        ;;
    --op)
        local -a ops=(read write fsync create mkdir rename unlink truncate fallocate)
        _rcufs_offer "$cur" "${ops[@]/#/"${cur%"${cur##*,}"}"}"
        return
        ;;
    --errno)
        _rcufs_offer "$cur" EIO ENOSPC EDQUOT EROFS EACCES EPERM EINTR ENOMEM
        return
        ;;
    --seed | --seeds | --states | --setup | --check | --path | --delay | --after | --times | --chance)
        return
        ;;
    esac

    if [[ $cur == -* ]]; then
        case $command in
        mount) _rcufs_offer "$cur" -f -o ;;
        run) _rcufs_offer "$cur" -o --at --summary --save-on-success ;;
        crashtest) _rcufs_offer "$cur" -o --seeds --states --setup --check --save ;;
        crash) _rcufs_offer "$cur" --seed ;;
        fault) _rcufs_offer "$cur" --{op,path,errno,delay,after,times,chance,seed,list,clear} ;;
        stats) _rcufs_offer "$cur" --json --watch ;;
        unmount) _rcufs_offer "$cur" --lazy --no-save ;;
        clone) _rcufs_offer "$cur" --into ;;
        snapshot) _rcufs_offer "$cur" --replace --delete --list ;;
        diff) _rcufs_offer "$cur" --json --exit-code ;;
        esac
        _rcufs_offer "$cur" --help
        ((cword > 1)) || _rcufs_offer "$cur" --version
        return
    fi

    case $command:${#operands[@]} in
    mount:*)
        ((cword > 1)) || _rcufs_offer "$cur" "${commands[@]}"
        ((${#COMPREPLY[@]})) || _filedir -d
        ;;
    clone:[01] | load:[01] | remove:* | save:1) _filedir ;;
    snapshot:0 | rollback:0 | diff:0) _filedir -d ;;
    doctor:*) ;;
    *:0) _rcufs_mount_points "$cur" ;;
    rollback:1 | snapshot:1 | diff:1) _rcufs_snapshots "$1" "${operands[0]}" ;;
    esac
}

complete -F _rcufs rcufs
