# Usage: awk -f bench_report.awk TARGETS RAW_ROUNDS
# Prints each of Errand's lines above those of the peers that compare with it.
# A "line" is "NAME FIGURE"; a "series" is "SOURCE NAME FIGURE", with one value a round.

/^#/ || NF == 0 { next }

FILENAME == ARGV[1] {
  line = $1 " " $2
  targets[++target_count] = line
  bound[line] = $3
  factor[line] = $4
  rival[line] = $5 " " $6
  next
}

NF != 5 || !($5 + 0 > 0) {
  print "bench: expected ROUND SOURCE NAME FIGURE VALUE with a positive value, not: " $0 >"/dev/stderr"
  malformed = 1
  exit 1
}

{
  series = $2 " " $3 " " $4
  if (!(series in count)) all_series[++series_count] = series
  # Values are kept in order.
  for (i = ++count[series]; i > 1 && value[series, i - 1] > $5 + 0; --i) value[series, i] = value[series, i - 1]
  value[series, i] = $5 + 0
}

function word(text, n,    words) {
  split(text, words, " ")
  return words[n]
}

function median(series,    n) {
  n = count[series]
  return (value[series, int((n + 1) / 2)] + value[series, int(n / 2) + 1]) / 2
}

function is_better(series, other) {
  return series ~ /_us$/ ? median(series) < median(other) : median(series) > median(other)
}

function transport(line) { return word(line, 1) ~ /tcp/ ? "tcp" : "shm" }

function number(x) { return sprintf(x >= 1000 ? "%.0f" : x >= 10 ? "%.2f" : "%.3f", x) }

function print_row(label, series, rest,    row) {
  row = sprintf("%-38s %10s  %-19s %s", label, number(median(series)),
                number(value[series, 1]) "-" number(value[series, count[series]]), rest)
  sub(/ +$/, "", row)
  print row
}

function print_peer(line, peer,    label, ratio, rest, met) {
  label = "  " word(peer, 1)
  if (best[peer] ~ /^ucx-/) label = label " " substr(word(best[peer], 1), 5)
  if (word(peer, 2) != word(line, 2)) label = label " " word(peer, 2)
  ratio = median(best[line]) / median(best[peer])
  rest = sprintf("%8.3f", ratio)
  if (peer == rival[line]) {
    met = bound[line] == "<=" ? ratio <= factor[line] + 0 : ratio >= factor[line] + 0
    verdict[line] = met ? "met" : "MISSED"
    rest = rest sprintf("  %s %-4s %s", bound[line], factor[line], verdict[line])
  }
  print_row(label, best[peer], rest)
}

function print_group(line,    i, peer) {
  print_row(line, best[line], "")
  for (i = 1; i <= line_count; ++i) {
    peer = lines[i]
    if (best[peer] ~ /^errand /) continue
    if (peer == rival[line] || (word(peer, 2) == word(line, 2) && transport(peer) == transport(line)))
      print_peer(line, peer)
  }
}

END {
  if (malformed) exit 1
  # Where two sources give one line, as two versions of UCX do, the better median stands for it.
  for (i = 1; i <= series_count; ++i) {
    series = all_series[i]
    line = word(series, 2) " " word(series, 3)
    if (!(line in best)) lines[++line_count] = line
    if (!(line in best) || is_better(series, best[line])) best[line] = series
  }

  printf "%-38s %10s  %-19s %8s  %s\n", "", "median", "min-max", "ratio", "target"
  for (i = 1; i <= line_count; ++i) if (best[lines[i]] ~ /^errand /) print_group(lines[i])

  print ""
  for (i = 1; i <= target_count; ++i) {
    line = targets[i]
    if (line in verdict) ++tally[verdict[line]]
    else printf "Not measured: %s (no %s)\n", line, (line in best) ? word(rival[line], 1) : "such line from errand"
  }
  printf "Targets: %d met, %d missed, %d not measured. A ratio is Errand's median over the peer's.\n",
         tally["met"], tally["MISSED"], target_count - tally["met"] - tally["MISSED"]
}
