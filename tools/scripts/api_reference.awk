# Writes the API reference from headers that clang-format has laid out: what they declare in `namespace errand`, with
# its comments. It leaves out `detail`, private members and bodies; and, unless they have a comment, copying, moving,
# destructors and whatever names something internal.

function visible() { return depth > 0 && !hidden[depth] && !closed[depth] }

function emit(text) {
  if (gap && body != "" && body !~ /(\{|:)\n$/) body = body "\n"
  gap = 0
  body = body text "\n"
}

function push(kind, hide) {
  depth++
  kinds[depth] = kind
  hidden[depth] = hide
  closed[depth] = derivable[depth] = 0
}

function isRoutine(text) {
  return text ~ /detail::|capnp::_::|friend |operator=\(|~[A-Z]|static_assert/ ||
    (name[depth] != "" && text ~ "^ *" name[depth] "\\((const )?" name[depth] "&")
}

function noteName(text,    found) {
  if (kinds[depth] != "namespace") return
  sub(/^template <[^\n]*\n/, "", text)
  if (match(text, /^(class|struct|enum class|using|concept) [A-Za-z0-9]+/) || match(text, /[A-Za-z0-9]+( = |\()/)) {
    found = substr(text, RSTART, RLENGTH)
    sub(/( = |\()$/, "", found)
    sub(/.* /, "", found)
    if (index(names ",", "`" found "`,") == 0) names = names (names == "" ? "" : ", ") "`" found "`"
  }
}

function declare(text) {
  if (text ~ /^ *virtual ~/) derivable[depth] = 1
  if (visible() && text !~ /^ *;/ && text !~ /(^|\n) *(class|struct) [A-Za-z0-9:]+;$/ &&
      (comment ~ /\/\/\// || !isRoutine(text))) {
    gsub(/\[\[gnu::[a-z_]+\]\] /, "", text)
    sub(/^inline /, "", text)
    noteName(text)
    emit(comment text)
    shown = 1
  }
  comment = pending = ""
}

# At a brace that opens a namespace, a class or a function's body.
function open(head,    title) {
  if (head ~ /^(inline )?namespace/) {
    push("namespace", head != "namespace errand" || depth > 0)
  } else if (match(head, /(^|\n) *(class|struct) (\[\[nodiscard\]\] )?[A-Za-z0-9:]+/)) {
    title = substr(head, RSTART, RLENGTH)
    sub(/.* /, "", title)
    sub(/ : (public )?detail::.*/, "", head)
    sub(/\[\[nodiscard\]\] /, "", head)
    if (visible() && title !~ /^detail::/) {
      noteName(head)
      emit(comment head " {")
    }
    push("class", !visible() || title ~ /^detail::/)
    name[depth] = title
    closed[depth] = head ~ /(^|\n) *class /
  } else {
    sub(/\n *: .*/, "", head)
    if (match(head, /\)( noexcept)? : /)) head = substr(head, 1, RSTART + RLENGTH - 4)
    declare(head ";")
    skipped = 1
  }
  comment = pending = ""
}

function closeScope() {
  gap = 0
  if (kinds[depth] == "class" && !hidden[depth]) emit($0)
  name[depth--] = ""
}

function endFile() {
  if (body != "") {
    anchor = file
    gsub(/[\/.]/, "", anchor)
    contents = contents "| [" file "](#" anchor ") | " names " |\n"
    sections = sections "\n## " file "\n\n" (about == "" ? "" : about "\n") "```cpp\n" body "```\n"
  }
  body = names = about = comment = pending = ""
  depth = skipped = nesting = started = 0
}

FNR == 1 {
  endFile()
  file = FILENAME
}

!started && /^\/\// { about = about substr($0, 4) "\n"; next }
{ started = 1 }
/^#/ { next }

!skipped && pending == "" {
  if ($0 == "") { gap = 1; comment = ""; next }
  if ($0 ~ /^ *\/\//) { comment = comment $0 "\n"; next }
  if ($0 ~ /^ *}/) { closeScope(); next }
  if ($0 ~ /^ *(public|protected|private):/) {
    closed[depth] = !($1 == "public:" || ($1 == "protected:" && derivable[depth]))
    if (!visible()) next
    sub(/ *public:\n$/, "", body)
    emit($0)
    next
  }
}

{
  shown = 0
  for (i = 1; i <= length($0); i++) {
    c = substr($0, i, 1)
    rest = substr($0, i)
    if (rest ~ /^\/\//) {
      if (shown && rest ~ /^\/\/\/</) body = substr(body, 1, length(body) - 1) pending rest "\n"
      if (!skipped && pending ~ /[^ ]/ && rest !~ /NOLINT/) pending = pending rest
      break
    }
    if (match(rest, /^"([^"\\]|\\.)*"/) || match(rest, /^'([^'\\]|\\.)'/)) {
      c = substr(rest, 1, RLENGTH)
      i += RLENGTH - 1
    }
    if (skipped) {
      skipped += (c == "{") - (c == "}")
    } else if (c == "{" && nesting == 0 && pending ~ /[^=] $/ && pending !~ /^ *enum /) {
      sub(/ $/, "", pending)
      open(pending)
    } else {
      pending = pending c
      nesting += (c == "(" || c == "{") - (c == ")" || c == "}")
      if (c == ";" && nesting == 0) declare(pending)
    }
  }
  sub(/ +$/, "", pending)
  if (pending != "") pending = pending "\n"
}

END {
  endFile()
  print "# API reference\n"
  print "All that Errand declares in `namespace errand`. `tools/scripts/api_reference` writes this page from the headers, and a"
  print "test fails if the two differ. Anything in `errand::detail`, and any undocumented member that takes or gives such a"
  print "type, is internal and may change. Copying and moving are not listed. Later releases add enumerators, so give a switch a"
  print "default.\n"
  print "A generated header includes `<errand/rpc/errand.h>`, which brings in all of the RPC API but the loop drivers and the"
  print "tools for [threads](threads.md). `<errand/protocols/messaging.h>` does the same for messaging. Include others as"
  print "`<errand/PATH>`; those under `transport/`, the simulator's apart, come with the rest and may move."
  print "[Schemas](idl.md#generated-names) lists the names that are generated.\n"
  printf "| Header | Declares |\n|---|---|\n%s%s", contents, sections
}
