#pragma once

#include <errand/transport/base/types.h>

#include <utility>

namespace errand::detail {

/// Makes an object a member of at most one List with the same Tag. It leaves the list when destroyed.
template <class Tag>
class Listed {
 public:
  Listed() = default;
  Listed(const Listed&) = delete;
  Listed& operator=(const Listed&) = delete;
  ~Listed() { unlink(); }

  bool linked() const { return next_ != nullptr; }
  void unlink() {
    if (!linked()) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;
  Listed* next_ = nullptr;
  Listed* previous_ = nullptr;
};

/// An intrusive list, which neither allocates nor owns. T derives from Listed<Tag>.
template <class T, class Tag = T>
class List {
  using Node = Listed<Tag>;

 public:
  List() { head_.next_ = head_.previous_ = &head_; }
  ~List() {
    while (!empty()) head_.next_->unlink();
  }

  bool empty() const { return head_.next_ == &head_; }
  T* front() const { return item(head_.next_); }
  T* back() const { return item(head_.previous_); }
  T* next(const T& current) const { return item(static_cast<const Node&>(current).next_); }
  T* previous(const T& current) const { return item(static_cast<const Node&>(current).previous_); }

  /// `value` must not be in a list.
  void pushBack(T& value) { insert(value, head_); }
  void pushFront(T& value) { insert(value, *head_.next_); }
  /// Null means the end.
  void insertBefore(T* place, T& value) {
    insert(value, place != nullptr ? static_cast<Node&>(*place) : head_);
  }

  T* popFront() {
    if (empty()) return nullptr;
    Node* first = head_.next_;
    head_.next_ = std::exchange(first->next_, nullptr);
    head_.next_->previous_ = &head_;
    return static_cast<T*>(first);
  }

  /// Moves all of `other` to the end of this list.
  void takeAll(List& other) {
    if (other.empty()) return;
    Node& last = *other.head_.previous_;
    Node& first = *other.head_.next_;
    other.head_.next_ = other.head_.previous_ = &other.head_;
    first.previous_ = head_.previous_;
    head_.previous_->next_ = &first;
    last.next_ = &head_;
    head_.previous_ = &last;
  }

  /// The list must not change during iteration.
  struct Iterator {
    const List* list;
    T* at;
    T& operator*() const { return *at; }
    void operator++() { at = list->next(*at); }
    bool operator==(const Iterator&) const = default;
  };
  Iterator begin() const { return {this, front()}; }
  Iterator end() const { return {this, nullptr}; }

 private:
  T* item(Node* node) const { return node == &head_ ? nullptr : static_cast<T*>(node); }
  static void insert(Node& node, Node& before) {
    node.next_ = &before;
    node.previous_ = before.previous_;
    before.previous_->next_ = &node;
    before.previous_ = &node;
  }

  Node head_;
};

}  // namespace errand::detail
