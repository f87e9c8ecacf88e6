# shellcheck shell=sh
# Written by rackd. rackd-chrony.sh MARK SECONDS SERVER...
#
# chrony follows no plain server while its NTS servers are out of reach, and
# neither of two servers that disagree. If that leaves it with no time, and only
# the SERVERs answer, this marks them `require`, and the better of two `trust`.
# That is undone as soon as another server answers. Once an authenticated one
# has, MARK is made and this never acts again, so blocking NTS gains nothing.
mark=$1 seconds=$2
shift 2
servers=" $* " changed=

# replace SERVER OPTION...: chrony before 4.4 cannot change a source's options.
replace() {
    chronyc delete "$1" >/dev/null
    chronyc add server "$@" iburst >/dev/null
}

# change WORD...: each is SERVER,OPTION,... The other servers go back to plain.
change() {
    [ "$*" != "$changed" ] || return 0
    echo "options of the site's time servers: ${*:-none}"
    for word in $changed; do
        replace "${word%%,*}"
    done
    for word; do
        # shellcheck disable=SC2046 # One argument for each field.
        replace $(echo "$word" | tr , ' ')
    done
    changed=$*
}

while [ ! -e "$mark" ] && sleep "$seconds"; do
    sources=$(chronyc -c -n sources) || continue
    selection=$(chronyc -c -n selectdata) || continue
    # Those that answer, by stratum and then address, so that all nodes choose alike.
    answering=$(echo "$sources" | awk -F, '$6 > 0 { print $4, $3 }' | LC_ALL=C sort -n | cut -d' ' -f2)
    others=
    set --
    for server in $answering; do
        ! echo "$selection" | grep -qF ",$server,Y," || touch "$mark"
        case $servers in
        *" $server "*) set -- "$@" "$server,require" ;;
        *) others=yes ;;
        esac
    done
    if [ -e "$mark" ] || [ -n "$others" ]; then
        change
    elif [ -n "$changed" ] || ! echo "$sources" | grep -q '^.,\*,'; then
        # Three or more can outvote a wrong one.
        [ $# != 2 ] || set -- "$1,trust" "$2"
        change "$@"
    fi
done
