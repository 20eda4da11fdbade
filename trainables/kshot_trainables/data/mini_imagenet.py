from kshot_trainables.data.folder import SplitFolders


class MiniImageNet(SplitFolders):
    """miniImageNet (Vinyals et al. 2016) in the class split of its folders, which is never drawn at random."""
