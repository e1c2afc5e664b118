# shellcheck shell=bash
# A table of checks, printed as they end. Each has a log and a time limit, and all share a deadline.

readonly skip_status=77
failures=0 row_passed=false running=

# begin_rows LOG_FOLDER DEADLINE [ARCHIVE]
# The deadline is in seconds from the script's start. The archive is rewritten after every row, so
# that it outlives a script that is killed.
begin_rows() {
  logs=$1 deadline=$2 archive=${3:-}
  rm -rf "$logs"
  mkdir -p "$logs"
  trap 'stop_row; write_archive' EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
}

write_archive() {
  [[ -n $archive ]] || return 0
  tar -czf "$archive.part" -C "$(dirname "$logs")" "$(basename "$logs")"
  mv "$archive.part" "$archive"
}

# Copies its input to the terminal and to the table among the logs.
show() { tee -a "$logs/summary.txt"; }

indent() { sed 's/^/    /'; }

# wait_until SECOND TARGET
# Fails if the process, or the group with a minus before its number, is still there by then.
wait_until() {
  while kill -0 -- "$2" 2>/dev/null; do
    ((SECONDS < $1)) || return 1
    sleep 0.02
  done
}

stop_row() {
  [[ -n $running ]] || return 0
  kill -TERM -- "-$running" || true
  wait_until $((SECONDS + 3)) "-$running" || kill -KILL -- "-$running" || true
  running=
} 2>/dev/null

# print_row NAME SECONDS RESULT
print_row() { printf '%-26s %4d s  %s\n' "$@" | show; }

# Ends a row's command as skipped, for the given reason.
skip() {
  echo "$*"
  exit "$skip_status"
}

# row NAME SECONDS COMMAND...
# Sets row_passed.
row() {
  local name=$1 log=$logs/$1.log start=$SECONDS end=$((SECONDS + $2)) status=0 result=passed
  row_passed=false
  if ((start >= deadline)); then
    failures=$((failures + 1))
    print_row "$name" 0 "NOT RUN: no time is left"
    return
  fi
  ((end < deadline)) || end=$deadline

  # In the background, since `set -e` would not hold inside a command that is being tested, and in a
  # process group of its own, so that its children end with it.
  set -m
  "${@:3}" </dev/null >"$log" 2>&1 &
  running=$!
  set +m
  if wait_until "$end" "$running"; then
    wait "$running" || status=$?
    running=
    if ((status == skip_status)); then
      result="skipped: $(tail -n 1 "$log")"
    elif ((status != 0)); then
      result="FAILED with status $status"
    fi
  else
    stop_row
    status=1 result="OUT OF TIME"
  fi

  print_row "$name" $((SECONDS - start)) "$result"
  if ((status == 0)); then
    # shellcheck disable=SC2034
    row_passed=true
  elif ((status != skip_status)); then
    failures=$((failures + 1))
    tail -n 20 "$log" | cut -c 1-200 | indent | show
  fi
  write_archive
}

# Fails if any row did.
end_rows() {
  if ((failures == 0)); then echo "No row failed, in $SECONDS s."; else
    echo "$failures of the rows did not pass, in $SECONDS s."
  fi | show
  echo "Logs: ${archive:-$logs}"
  ((failures == 0))
}
