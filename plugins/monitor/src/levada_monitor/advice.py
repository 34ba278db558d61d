"""Retells the engine's advice, which is for a shell, in the words of the monitor's buttons."""

import re

_COMMANDS = {
    r"tell (?=`levada resolve)": "use ",
    r"`levada resolve ([^`\s]+)[^`]*`(, or `--resend`)?": r"“Resolve” on the page of run \1",
    r"with `levada rejects [^`]+`": "under “Rejects”",
    r"`levada rejects [^`]+` says": "“Rejects” says",
    r"`levada runs [^`]+` lists them": "they are under “Tasks”",
    r"`levada state adopt FILE`": "the option “Keep the cursor”",
    r"`levada state reset( FILE)?`": "“Reset” under the job's “State”",
    r"`levada run FILE --full-refresh`": "the option “Full refresh”",
    r"`--full-refresh`|--full-refresh": "the option “Full refresh”",
    r"--start-over": "the option “Start over”",
    r"leave out --resume": "use “Run again”",
    r"Run it (again )?without --resume": "Use “Run again”",
    r"Without --resume": "With “Run again”",
    r"`--resume`|--resume|The same command": "“Resume”",
    r"give -p \S+=VALUE": "type one under “Run”",
    r"or run in a terminal to be asked": "or type it under “Run”",
    r"to be asked on a terminal": "and type it under “Run”",
}
# A `levada copy` has no file to edit, so these are all that could be done about one.
_FLAGS_OF_COPY = {
    r" \(for `copy`, `[^`]+`\)| \(`--from \w+`\)|, or in `copy` with `[^`]+`": "",
    r"`--mode replace` \((`[^`]+`) in a job\)": r"\1",
}


def retold(text: str, is_copy: bool = False) -> str:
    for pattern, words in (_COMMANDS if is_copy else _COMMANDS | _FLAGS_OF_COPY).items():
        text = re.sub(pattern, words, text)
    return text.replace(". the option “", ". The option “")
