from kshot_trainables.parts import Calibration, HeadSettings, RejectorSettings


class RankingSettings(RejectorSettings):
    """For a rejector whose score has no threshold of its own."""

    calibration: Calibration = "validation"
    """Where the threshold comes from: episodes of `validation` classes, or of `training` classes. With `none` the
    rejector only ranks."""

    def has_own_threshold(self, head: HeadSettings) -> bool:
        return False
