"""The example that streams from a real language model."""

from pathlib import Path

from server.support import fails, serving

EXAMPLE = Path(__file__).parents[2] / "examples/text_generation.py"


def test_it_continues_a_text_piece_by_piece(connect):
    with serving(0, program=[EXAMPLE]) as server:
        client = connect(server, "kserve")

        def pieces(text, count):
            replies = client.stream({"text_input": [text]}, model="gpt2", parameters={"max_tokens": count})
            return [outputs["text_output"].item().decode() for outputs in replies]

        assert pieces("1, 2, 3, 4, 5,", 5) == [" 6", ",", " 7", ",", " 8"]
        with fails("INVALID_ARGUMENT", "1024 tokens"):
            pieces("Hi", 2000)
