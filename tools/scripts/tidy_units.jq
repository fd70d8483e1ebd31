# Chooses the translation units that clang-tidy must check to cover the files in $ARGS.positional.
# Input: the output of clang-scan-deps. Output: [{file, commands, reads, covers}], where `covers` lists
# the checkout's files among those that the unit reads. No path in it says where the checkout is.

def without_dots:
  reduce (split("/")[] | select(. != ".")) as $part ([]; if $part == ".." then .[:-1] else . + [$part] end)
  | join("/");

# The build reaches project headers through links in its include folder.
def in_checkout:
  select(startswith("/") | not) | without_dots | ltrimstr("build/release/include/errand/");

# CMake quotes a path only if it needs to.
def portable: split($root[:-1]) | join(".") | gsub("\""; "");

$ARGS.positional as $named
| (.["translation-units"] | group_by(.["input-file"]) | map(
    .[0]["input-file"] as $path
    | {
        file: ($path | ltrimstr($root)),
        commands: [$database[0][] | select(.file == $path) | .command | portable],
        reads: ([.[]["file-deps"][] | ltrimstr($root)] | unique)
      }
    | .covers = [.reads[] | in_checkout]
  )) as $units
# A header that no named source includes is checked through the lightest unit that does include it.
| reduce $named[] as $file ($units | map(select(.file | IN($named[])));
    if any(.[].covers[]; . == $file) then .
    else . + [$units | map(select(any(.covers[]; . == $file))) | min_by(.reads | length) // empty]
    end)
