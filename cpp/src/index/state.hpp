#pragma once

#include <memory>

#include "featpress/index.hpp"
#include "index/model.hpp"
#include "index/read_write_lock.hpp"
#include "index/row_store.hpp"

namespace featpress {

struct Index::State {
  explicit State(std::shared_ptr<const ivf::Model> shared)
      : initial_model(std::move(shared)), model(initial_model), store(*model) {}
  explicit State(ivf::Model own) : State(std::make_shared<const ivf::Model>(std::move(own))) {}

  std::shared_ptr<const ivf::Model> get_model() const {
    const auto guard = lock.lock_for_reading();
    return model;
  }

  /// Adds rows that `coder` coded. The first rows make it the model. Needs the write lock.
  void add_rows(const std::shared_ptr<const ivf::Model>& coder, const ivf::CodedRows& rows,
                const Ids& ids) {
    store.add(rows, ids);
    if (is_model_final || rows.lists.empty()) return;
    model = coder;
    is_model_final = true;
  }

  /// Differs from `model` at most in its center, and needs no lock.
  const std::shared_ptr<const ivf::Model> initial_model;
  /// Replaced at most once, when the first rows are added.
  std::shared_ptr<const ivf::Model> model;
  std::atomic<bool> is_model_final =
      model->embedding.is_trained() || !model->embedding.get_center().empty();
  ivf::RowStore store;
  ivf::ReadWriteLock lock;  ///< Guards `model` and `store`.
};

}  // namespace featpress
