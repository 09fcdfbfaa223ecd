// Everything that featpress offers to C++.
#pragma once

#include "featpress/descriptor_codec.hpp"
#include "featpress/errors.hpp"
#include "featpress/histogram_sketch.hpp"
#include "featpress/instruction_set.hpp"
#include "featpress/interrupt.hpp"
#include "featpress/lbp.hpp"
#include "featpress/local_transforms.hpp"
#include "featpress/matrix_view.hpp"
#include "featpress/neighbors.hpp"
#include "featpress/ortho_projection.hpp"
#include "featpress/partition_tree.hpp"
#include "featpress/query.hpp"
#include "featpress/sparse_view.hpp"
#include "featpress/visual_words.hpp"
