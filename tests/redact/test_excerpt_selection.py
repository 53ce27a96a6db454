"""The lines that an excerpt selects from a log."""

from bundler.model.report import Failure
from bundler.redact.excerpts import build_excerpt, select_excerpt
from bundler.render.excerpts import fit_excerpt

CAUSE = "ERROR TDRV:exec_consume_infer_status_notifications Failed to execute"
EXCEPTION = "RuntimeError: Failed to execute the model"
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "/home/user/train.py", line 9, in <module>',
    "    main()",
    *(
        line
        for name in "abcdefghijkl"
        for line in (
            f'  File "/venv/site-packages/torch/{name}.py", line 1, in call_{name}',
            f"    return run_{name}()",
            "           ^^^^^^^",
        )
    ),
]


def test_traceback_after_cause_is_shown_to_its_end():
    lines, cause_index = select_excerpt(["start"], [CAUSE, *TRACEBACK, EXCEPTION], with_frame=False)
    assert lines[cause_index] == CAUSE
    assert lines[-3:] == (*TRACEBACK[-3:-1], EXCEPTION)
    assert lines.count("...") == 1
    assert "call_f" not in "".join(lines)


def test_traceback_before_cause_keeps_user_frame_and_last_frames():
    lines, cause_index = select_excerpt(TRACEBACK, [EXCEPTION], with_frame=True)
    assert lines[:3] == (*TRACEBACK[1:3], "...")
    assert lines[cause_index - 2 :] == (*TRACEBACK[-3:-1], EXCEPTION)


def test_repeated_lines_do_not_displace_context():
    before = ["Loading the model", *(f"memory used: {size}.5 GB" for size in range(50))]
    lines, _ = select_excerpt(before, [CAUSE], with_frame=False)
    assert lines == ("Loading the model", "...", *before[-3:], CAUSE)


def test_shortened_excerpt_keeps_cause_and_last_frame():
    lines, cause_index = select_excerpt([], [CAUSE, *TRACEBACK, EXCEPTION], with_frame=False)
    failure = Failure("runtime", CAUSE, "0" * 12, excerpt=lines, excerpt_cause=cause_index)
    text = "\n".join(fit_excerpt(failure, 230))
    assert "Failed to execute" in text
    assert 'File "torch/l.py", line 1, in call_l' in text
    assert "call_a" not in text


def test_last_frame_is_shown_if_no_exception_follows():
    lines, _ = select_excerpt([], [CAUSE, *TRACEBACK, "Diagnostic information:"], with_frame=False)
    assert lines[-2:] == tuple(TRACEBACK[-3:-1])


def test_chained_exception_is_shown():
    separator = "The above exception was the direct cause of the following exception:"
    after = [EXCEPTION, separator, *TRACEBACK, "ImportError: no model"]
    assert select_excerpt(TRACEBACK, after, with_frame=False).lines[-1] == after[-1]


def test_doubled_line_is_shown_once():
    excerpt = build_excerpt(b"abcabc\n", f"{CAUSE}{CAUSE}\r\n".encode(), with_frame=False)
    assert excerpt.lines == ("abcabc", CAUSE)


def test_compiled_frames_do_not_displace_kernel_frame():
    kernel = ['  File "/venv/site-packages/nkilib/attention.py", line 5, in attend', "    load()"]
    compiled = [f'  File "neuronxcc/nki/sema.py", line {line}, in check' for line in range(12)]
    lines, _ = select_excerpt([*TRACEBACK, *kernel, *compiled], [EXCEPTION], with_frame=False)
    assert set(kernel) <= set(lines)


def test_excerpt_has_table_after_cause_and_end_of_log():
    table = [f"| {name} | timeout |" for name in "abcdefghij"]
    after = [CAUSE, *table, *TRACEBACK, EXCEPTION, "cleaning up", "stopping", "EXIT=124"]
    lines, _ = build_excerpt(b"", "\n".join(after).encode(), with_frame=False)
    assert lines[1:11] == tuple(table)
    assert lines[-4:] == (EXCEPTION, "...", "stopping", "EXIT=124")


def test_excerpt_has_output_before_long_traceback():
    lines, _ = select_excerpt(["Loading weights", *TRACEBACK], [EXCEPTION], with_frame=False)
    assert lines[:2] == ("Loading weights", "...")
