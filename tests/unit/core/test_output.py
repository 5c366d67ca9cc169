from unittest.mock import Mock

import pytest

from orchestrator.protocol.assembler import Assembler, message_text
from orchestrator.protocol.events import TextAbandoned, TextDelta
from orchestrator.protocol.redaction import Redactor
from orchestrator.protocol.response import CANCELLED
from orchestrator.turns.output import Output
from orchestrator.turns.plan import Progress


@pytest.mark.parametrize("again", [[], [TextDelta("message", "2", "once")]])
def test_a_stopped_turn_keeps_its_cut_text_and_shows_it_once(again):
    journal = Mock(assembler=Assembler(), progress=Progress(stop=CANCELLED))
    output = Output(journal, Mock(**{"live.access.redactor": Redactor(())}), 1 << 20, Mock())
    output.feed([TextDelta("message", "1", "once"), TextAbandoned(), *again])
    assert "".join(map(message_text, journal.assembler.output())) == "once"
