"""Items that are made of items, such as an outfit of articles."""

import numpy as np
import scipy.sparse as sparse

from afra.schemas.catalogue import Catalogue


def membership(catalogue: Catalogue) -> sparse.csr_matrix:
    """[item numbers, item numbers]: 1 where the row's item holds the column's."""
    parents, members = [np.zeros(0, np.int32)], [np.zeros(0, np.int32)]
    for entity, first in zip(catalogue.entities, catalogue.first_numbers, strict=False):
        if entity.member_entity and entity.has("members"):
            parents.append(entity.members.owners + first)
            members.append(entity.members.codes + catalogue.first_numbers[catalogue.names.index(entity.member_entity)])
    pairs = np.concatenate(parents), np.concatenate(members)
    return sparse.csr_matrix((np.ones(len(pairs[0]), np.float32), pairs), (catalogue.size, catalogue.size))
