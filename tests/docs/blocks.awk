# Turns the code in the manual into one C++ file and one schema, which the build compiles and never runs.
# Usage: awk -v cxx=OUT.cpp -v schema=OUT.capnp -f blocks.awk PAGE.md...
#
# Every ```cpp block is taken, and none can opt out. By default it is statements in a coroutine, where it may define
# classes and use all that cast.in declares: `node`, `store`, `call` and so on. A comment on the line above the block,
# which readers do not see, says otherwise:
#
#   <!-- cpp: CODE -->                    statements, after CODE
#   <!-- cpp in BASE: CODE -->            the same, in a member function of a class that derives from BASE
#   <!-- cpp members of BASE: CODE -->    members of such a class
#   <!-- cpp declarations: CODE -->       at namespace scope, where the page's later blocks see them
#
# `: CODE` is optional. It declares what the block needs, as in `auto request = store.getRequest();` or
# `auto& pool = given<Pool>();`. #include lines move to the top of the file, less those of generated headers.
#
# Every ```capnp block is taken too. On its own page, its names hide those of cast.capnp.

function fail(message) {
  printf "%s:%d: %s\n", page, line, message >"/dev/stderr"
  failed = 1
  exit 1
}

function here(number) { return "#line " number " \"" page "\"\n" }

function endPage() {
  if (fence != "") fail("a code block is not closed")
  if (directive != "") fail("no cpp block follows this comment")
  if (pageSchema != "") schemas = schemas "struct Page" pages " {\n" pageSchema "}\n"
  if (pageCode != "") code = code "namespace page" pages " {\n" aliases pageCode closers "}\n"
  pageSchema = pageCode = aliases = closers = ""
}

function beginCxx(    kind, hidden, at, base, coroutine) {
  kind = directive
  if ((at = index(kind, ": ")) > 0) {
    hidden = here(line - 1) substr(kind, at + 2) "\n"
    kind = substr(kind, 1, at - 1)
  }
  directive = ""
  blocks++
  base = kind
  pageCode = pageCode here(line)
  # A lambda, since g++ 12 takes no declaration of a function within a coroutine.
  coroutine = "auto block = [&]() -> errand::Task<> {\n"
  if (kind == "" || kind == "cpp") {
    pageCode = pageCode "inline void block" blocks "() {\n" hidden coroutine
    ending = "co_return; }; }\n"
  } else if (sub(/^cpp in /, "", base)) {
    pageCode = pageCode "struct Block" blocks " : " base " {\nvoid run() {\n" hidden coroutine
    ending = "co_return; }; } };\n"
  } else if (sub(/^cpp members of /, "", base)) {
    pageCode = pageCode "struct Block" blocks " : " base " {\n" hidden
    ending = "};\n"
  } else if (kind == "cpp declarations") {
    # It stays open, so that later blocks can use these names or declare them anew.
    pageCode = pageCode "namespace block" blocks " {\n" hidden
    closers = closers "}\n"
    ending = ""
  } else {
    fail("\"" kind "\" is no kind of block; see tests/docs/blocks.awk")
  }
  pageCode = pageCode here(line + 1)
}

function takeCxx(text) {
  if (text ~ /^ *#include/) {
    if (text !~ /\.errand\.h"/) includes = includes here(line) text "\n"
    text = ""
  }
  pageCode = pageCode text "\n"
}

function takeSchema(text,    words) {
  if (text ~ /^(@0x|\$)/) return  # These belong to a whole file.
  pageSchema = pageSchema text "\n"
  if (text !~ /^(interface|struct|enum) /) return
  split(text, words, /[^A-Za-z0-9]+/)
  aliases = aliases "using " words[2] " = Page" pages "::" words[2] ";\n"
  if (words[1] == "interface") aliases = aliases "using " words[2] "Actor = Page" pages words[2] "Actor;\n"
}

FNR == 1 {
  endPage()
  page = FILENAME
  pages++
}

{
  line = FNR
  sub(/\r$/, "")
}

fence != "" {
  if ($0 ~ "^ *" fence " *$") {
    if (language == "cpp") pageCode = pageCode ending
    fence = ""
  } else if (language == "cpp") {
    takeCxx($0)
  } else if (language == "capnp") {
    takeSchema($0)
  }
  next
}

match($0, /^ *(```+|~~~+)/) {
  fence = substr($0, 1, RLENGTH)
  language = substr($0, RLENGTH + 1)
  gsub(/ /, "", fence)
  if (language != "cpp" && tolower(language) ~ /^ *(cpp|c\+\+|cxx|cc|c|h|hpp)( |$)/)
    fail("mark C++ as ```cpp, so that it is compiled")
  if (language == "cpp") beginCxx()
}

directive != "" { fail("no cpp block follows the comment above") }
fence == "" && /^[^`]*(>|[-*.]) *```/ { fail("a code block must start its line, so that it is seen") }

/^ *<!-- cpp/ {
  directive = $0
  sub(/^ *<!-- /, "", directive)
  if (!sub(/ *--> *$/, "", directive)) fail("this comment must end on its line")
}

END {
  if (failed) exit 1
  endPage()
  printf "#include \"cast.in\"\n#include \"pages.errand.h\"\n%s%s", includes, code >cxx
  printf "@0xb7f0c1d52e9a4863;\nusing Errand = import \"/errand/errand.capnp\";\n%s", schemas >schema
}
