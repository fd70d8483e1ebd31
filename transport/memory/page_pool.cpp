#include <errand/transport/memory/page_pool.h>

#include <errand/transport/base/text.h>

#include <mutex>

namespace errand {

using namespace detail;

struct PagePool::State {
  State(Buffer whole, size_t sizeBytes) : memory(std::move(whole)), pageBytes(sizeBytes) {}

  const Buffer memory;
  const size_t pageBytes;
  std::mutex mutex;
  std::vector<std::byte*> free;  // The last is the likeliest to be in the cache.
};

struct PagePool::Return {
  void operator()(std::byte* page) const {
    if (retired) return;
    const std::lock_guard lock(state->mutex);
    state->free.push_back(page);
  }

  std::shared_ptr<State> state;
  bool retired = false;
};

void BufferAccess::retirePage(const SharedBuffer& buffer) {
  if (auto* page = std::get_deleter<PagePool::Return>(buffer.owner_)) page->retired = true;
}

PagePool::PagePool(Buffer memory, size_t pageBytes)
    : state_(std::make_shared<State>(std::move(memory), pageBytes)) {
  if (pageBytes == 0 || pageBytes > state_->memory.size())
    raiseMisuse("a page pool needs pages of at least one byte, and memory for at least one page");
  state_->free.reserve(pages());
  for (size_t page = pages(); page-- > 0;) state_->free.push_back(state_->memory.data() + page * pageBytes);
}

Result<Buffer> PagePool::take() const {
  std::unique_lock lock(state_->mutex);
  if (state_->free.empty())
    return Error(ErrorCode::Overloaded, concat("all ", pages(), " pages of the pool are in use"));
  std::byte* page = state_->free.back();
  state_->free.pop_back();
  lock.unlock();
  return Buffer({page, state_->pageBytes}, std::shared_ptr<std::byte>(page, Return{state_}),
                state_->memory.kind());
}

Result<std::vector<Buffer>> PagePool::take(size_t pages) const {
  if (const size_t left = freePages(); pages > left)
    return Error(ErrorCode::Overloaded, concat("the pool has ", left, " free pages, not ", pages));
  std::vector<Buffer> taken;
  taken.reserve(pages);
  while (taken.size() < pages) {
    Result<Buffer> page = take();
    if (!page) return page.error();
    taken.push_back(*std::move(page));
  }
  return taken;
}

size_t PagePool::pageBytes() const { return state_->pageBytes; }
size_t PagePool::pages() const { return state_->memory.size() / state_->pageBytes; }

size_t PagePool::freePages() const {
  const std::lock_guard lock(state_->mutex);
  return state_->free.size();
}

}  // namespace errand
