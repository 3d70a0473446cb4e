# shellcheck shell=dash
# Sourced by the scripts that run in a guest. A failure shows the end of each /var/*.log.

fail() {
    echo "FAILED: $1"
    tail -n 30 /var/*.log
    exit 1
}

# check WHAT COMMAND...: waits for the command to succeed.
check() {
    local what=$1 deadline=$(($(date +%s) + 120))
    shift
    until "$@" >/var/check.log 2>&1; do
        [ "$(date +%s)" -lt "$deadline" ] || fail "$what"
        sleep 0.5
    done
    echo "ok: $what"
}

# holds FILE TEXT
holds() {
    cat "$1" && [ "$(cat "$1")" = "$2" ]
}

# says PATTERN ARGUMENT...: whether squall's output has a match.
says() {
    local pattern=$1
    shift
    squall "$@" | tee /dev/stderr | grep -qE "$pattern"
}

has_no_children() {
    [ -z "$(find "$1" -mindepth 1 -type d | tee /dev/stderr)" ]
}

# submit NAME KEYS SCRIPT
submit() {
    mkdir "/var/$1"
    echo "$3" >"/var/$1/run.sh"
    echo "{name: $1, command: [sh, run.sh], $2}" >"/var/$1/job.yaml"
    squall submit "/var/$1/job.yaml" >>/var/submit.log 2>&1 || fail "submitting $1"
}
