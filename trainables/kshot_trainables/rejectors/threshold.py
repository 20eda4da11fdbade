from kshot_trainables.parts import Calibration, HeadSettings, Outputs, Rejector, RejectorSettings, Verdict


class Threshold(Rejector):
    """A threshold on the head's best score: for ProtoNet, the nearest distance (Kozerawski, Eq. 3.1)."""

    class Settings(RejectorSettings):
        reads_logits = True
        calibration: Calibration = "validation"

        def has_own_threshold(self, head: HeadSettings) -> bool:
            return head.gives_odds

    def forward(self, outputs: Outputs) -> Verdict:
        return Verdict(outputs.logits.amax(2), outputs.logits)
