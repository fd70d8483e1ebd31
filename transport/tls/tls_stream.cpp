#include <errand/transport/tls/tls_stream.h>

#include <errand/transport/loop.h>
#include <errand/transport/tls/authentication.h>
#include <errand/transport/tls/peer.h>

#include <algorithm>

namespace errand::detail {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;
// Records leave once this much has gathered. With one more, they still fit a pooled block.
constexpr size_t kBatchBytes = 96 << 10;
// Bounds a call whose peer sends records that hold no data.
constexpr int kMaxReadsPerCall = 32;
// OpenSSL never changes keys by itself, and AES-GCM is good for some 2^24 records (RFC 8446, 5.5).
constexpr uint32_t kRecordsPerKey = 1 << 16;

/// Takes records' worth of bytes off the front of a list of pieces.
class RecordCutter {
 public:
  explicit RecordCutter(std::span<const iovec> pieces) : pieces_(pieces) {}

  /// Empty at the end. Small pieces are joined, since each record has a cost of its own.
  Bytes next() {
    const Bytes first = take(kRecordBytes);
    if (first.size() == kRecordBytes || pieces_.empty()) return first;
    size_t size = 0;
    for (Bytes part = first; !part.empty(); part = take(kRecordBytes - size)) {
      copyBytes(joined_ + size, part);
      size += part.size();
    }
    return {joined_, size};
  }

 private:
  Bytes take(size_t mostBytes) {
    for (; current_.empty() && !pieces_.empty(); pieces_ = pieces_.subspan(1))
      current_ = {static_cast<const std::byte*>(pieces_[0].iov_base), pieces_[0].iov_len};
    const Bytes part = current_.first(std::min(mostBytes, current_.size()));
    current_ = current_.subspan(part.size());
    return part;
  }

  std::span<const iovec> pieces_;
  Bytes current_;
  std::byte joined_[kRecordBytes];
};

class TlsStream final : public SecureStream, ByteStream::Handler {
 public:
  TlsStream(Loop& loop, std::unique_ptr<ByteStream> below, std::unique_ptr<TlsSession> session,
            ByteVector refusal)
      : loop_(loop),
        below_(std::move(below)),
        session_(std::move(session)),
        ssl_(session_->ssl.get()),
        refusal_(std::move(refusal)) {
    BIO_set_data(SSL_get_rbio(ssl_), this);
    BIO_set_init(SSL_get_rbio(ssl_), 1);
  }

  ~TlsStream() override {
    const ErrorQueueScope scope;
    if (established_ && status_) SSL_shutdown(ssl_);
    belowIsFull_ = false;
    if (handler_ != nullptr) flush();
  }

  Status start(ByteStream::Handler& handler) override {
    if (Status status = below_->start(*this); !status) return status;
    handler_ = &handler;
    if (SSL_is_server(ssl_) == 0) shakeHands();
    settle();
    return {};
  }

  Result<size_t> read(std::span<const iovec> into) override {
    readsLeft_ = kMaxReadsPerCall;
    if (!established_ && status_) shakeHands();
    const size_t got = established_ && status_ ? decrypt(into) : 0;
    readsLeft_ = 0;
    // Only now, since the peer's last words may say why it left.
    if (got == 0 && status_) status_ = writeStatus_;
    settle();
    if (got == 0 && !status_) return status_.error();
    return got;
  }

  Result<size_t> write(std::span<const iovec> from) override {
    if (!status_) return status_.error();
    size_t taken = 0;
    if (established_ && flush()) {
      RecordCutter cutter(from);
      for (Bytes record = cutter.next(); !record.empty() && encrypt(record); record = cutter.next()) {
        taken += record.size();
        if (unsent_.size() >= kBatchBytes && !flush()) break;
      }
    }
    settle();
    if (!writeStatus_) return writeStatus_.error();
    return taken;
  }

  void wantWritable(bool wanted) override {
    wantsWritable_ = wanted;
    watchBelow();
  }

  Address localAddress() const override { return below_->localAddress(); }
  Address peerAddress() const override { return below_->peerAddress(); }

  bool hasAnswered() const override { return BIO_number_written(SSL_get_wbio(ssl_)) > 0; }

  Result<PeerIdentity> identity() const override {
    const ErrorQueueScope scope;
    if (const ClusterKey* key = session_->clusterKey)
      return PeerIdentity{.proof = PeerIdentity::Proof::ClusterKey, .fingerprint = key->fingerprint};
    return identityIn(*SSL_get0_peer_certificate(ssl_));
  }

  Result<std::unique_ptr<Authentication>> authentication() const override {
    return authenticationOf(*session_);
  }

  Result<ByteVector> deriveSecret(std::string_view purpose) const override {
    const ErrorQueueScope scope;
    constexpr std::string_view kLabel = "EXPORTER-errand";
    ByteVector secret(32);
    if (SSL_export_keying_material(
            ssl_, reinterpret_cast<unsigned char*>(secret.data()), secret.size(), kLabel.data(),
            kLabel.size(), reinterpret_cast<const unsigned char*>(purpose.data()), purpose.size(), 1) != 1) {
      return openSslError("deriving a secret from TLS");
    }
    return secret;
  }

  // The BIO. No exception may pass through OpenSSL.
  static int onBioRead(BIO* bio, char* into, size_t roomBytes, size_t* got) noexcept {
    auto& self = *static_cast<TlsStream*>(BIO_get_data(bio));
    BIO_clear_retry_flags(bio);
    try {
      *got = self.receive({reinterpret_cast<std::byte*>(into), roomBytes});
    } catch (...) {
      *got = 0;
      self.status_ = currentExceptionAsError();
    }
    self.starved_ = *got == 0 && self.status_;
    if (self.starved_) BIO_set_retry_read(bio);
    return *got > 0 ? 1 : 0;
  }

  static int onBioWrite(BIO* bio, const char* from, size_t sizeBytes, size_t* taken) noexcept {
    try {
      static_cast<TlsStream*>(BIO_get_data(bio))->queue(std::as_bytes(std::span(from, sizeBytes)));
    } catch (const std::bad_alloc&) {
      return 0;
    }
    *taken = sizeBytes;
    return 1;
  }

 private:
  void shakeHands() {
    const ErrorQueueScope scope;
    starved_ = false;
    if (SSL_do_handshake(ssl_) != 1) return noteFailure();
    status_ = session_->checkProof();
    established_ = status_.ok();
    refusal_ = ByteVector();
  }

  size_t decrypt(std::span<const iovec> into) {
    size_t total = 0;
    for (const iovec& piece : into) {
      for (size_t filled = 0, got = 0; filled < piece.iov_len; filled += got, total += got) {
        starved_ = false;
        if (SSL_read_ex(ssl_, static_cast<char*>(piece.iov_base) + filled, piece.iov_len - filled, &got) !=
            1) {
          noteFailure();
          holdsInput_ = false;
          return total;
        }
      }
    }
    holdsInput_ = SSL_has_pending(ssl_) == 1;
    return total;
  }

  bool encrypt(Bytes record) {
    size_t taken = 0;
    const bool keyIsSpent = ++records_ % kRecordsPerKey == 0;
    if ((!keyIsSpent || SSL_key_update(ssl_, SSL_KEY_UPDATE_NOT_REQUESTED) == 1) &&
        SSL_write_ex(ssl_, record.data(), record.size(), &taken) == 1) {
      return true;
    }
    const ErrorQueueScope scope;
    writeStatus_ = openSslError("TLS failed");
    return false;
  }

  // SSL_get_error would take an error that the host left in the thread's queue for one of this stream's.
  void noteFailure() {
    if (starved_) return;
    const ErrorQueueScope scope;
    if (!session_->objection.empty()) {
      status_ = Error(ErrorCode::PermissionDenied, std::string(session_->objection));
    } else if (status_) {
      status_ = explainFailure(*ssl_, session_->context->usesClusterKey());
    } else if (peerIsPlain_) {
      unsent_ = {};
      queue(refusal_);
    }
    if (status_.error().code() != ErrorCode::Disconnected) ++loop_.counters().tlsFailures;
  }

  size_t receive(MutableBytes into) {
    if (readsLeft_ == 0) return 0;
    const iovec piece{into.data(), into.size()};
    const auto got = below_->read({&piece, 1});
    if (!got) {
      status_ = got.error();
      return 0;
    }
    // A short read has emptied the stream, and asking again would cost a system call.
    readsLeft_ = *got < into.size() ? 0 : readsLeft_ - 1;
    // A peer starts with a handshake record or an alert, of version 3.x.
    for (size_t i = 0; i < *got && bytesChecked_ < 2; ++i, ++bytesChecked_) {
      const int byte = static_cast<int>(into[i]);
      peerIsPlain_ |= bytesChecked_ == 0 ? byte != SSL3_RT_HANDSHAKE && byte != SSL3_RT_ALERT : byte != 3;
    }
    if (!peerIsPlain_) return *got;
    status_ = Error(ErrorCode::PermissionDenied, "this node requires TLS, and the peer does not use it");
    return 0;
  }

  void queue(Bytes bytes) {
    const size_t size = unsent_.size() + bytes.size();
    size_t offset = unsent_.empty() ? 0 : unsent_.data() - output_.data();
    if (offset + size > output_.size()) {
      Block larger(loop_.blocks(),
                   BlockPool::capacityFor(size < kRecordBytes ? size : std::max(size, kBatchBytes)));
      copyBytes(larger.data(), unsent_);
      output_ = std::move(larger);
      offset = 0;
    }
    copyBytes(output_.data() + offset + unsent_.size(), bytes);
    unsent_ = output_.bytes().subspan(offset, size);
  }

  /// Whether the stream below has taken everything.
  bool flush() {
    if (!unsent_.empty() && writeStatus_ && !belowIsFull_) {
      const iovec piece{unsent_.data(), unsent_.size()};
      const auto taken = below_->write({&piece, 1});
      writeStatus_ = taken.status();
      if (taken) unsent_ = unsent_.subspan(*taken);
      belowIsFull_ = !unsent_.empty();
    }
    if (!writeStatus_) unsent_ = {};
    if (unsent_.empty()) output_.reset();
    return unsent_.empty() && writeStatus_;
  }

  void watchBelow() {
    const bool wanted = !unsent_.empty() || (wantsWritable_ && established_);
    if (std::exchange(watchesBelow_, wanted) != wanted) below_->wantWritable(wanted);
  }

  /// Readable for a reason that the stream below will not report.
  bool hasNews() const { return holdsInput_ || !status_ || !writeStatus_; }

  void settle() {
    flush();
    watchBelow();
    if (hasNews()) loop_.atTurnEnd(deferJob_);
  }

  // By way of the turn's end, so that a busy stream gets one call a turn, like any descriptor.
  void defer() { loop_.post(remindJob_); }
  void remind() {
    if (!hasNews()) return;
    loop_.atTurnEnd(deferJob_);
    handler_->onReadable();
  }

  void onReadable() override { handler_->onReadable(); }
  void onWritable() override {
    belowIsFull_ = false;
    settle();
    if (wantsWritable_ && established_ && unsent_.empty()) handler_->onWritable();
  }

  Loop& loop_;
  const std::unique_ptr<ByteStream> below_;
  const std::unique_ptr<TlsSession> session_;
  SSL* const ssl_;
  ByteVector refusal_;
  ByteStream::Handler* handler_ = nullptr;
  Status status_;
  Status writeStatus_;
  Block output_;
  MutableBytes unsent_;  // Within `output_`.
  uint32_t records_ = 0;
  int readsLeft_ = 0;
  int bytesChecked_ = 0;
  bool established_ = false;
  bool peerIsPlain_ = false;
  bool starved_ = false;     // OpenSSL's last call stopped only for want of input.
  bool holdsInput_ = false;  // OpenSSL has read more than it was asked for.
  bool belowIsFull_ = false;
  bool wantsWritable_ = false;
  bool watchesBelow_ = false;
  Calling<Job, TlsStream, &TlsStream::defer> deferJob_{*this};
  Calling<Job, TlsStream, &TlsStream::remind> remindJob_{*this};
};

long onBioControl(BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1 : 0; }

}  // namespace

SslOwned<BIO_METHOD, BIO_meth_free> makeTransportMethod() {
  SslOwned<BIO_METHOD, BIO_meth_free> method(BIO_meth_new(BIO_TYPE_SOURCE_SINK, "errand"));
  if (!method) return nullptr;
  BIO_meth_set_read_ex(method.get(), TlsStream::onBioRead);
  BIO_meth_set_write_ex(method.get(), TlsStream::onBioWrite);
  BIO_meth_set_ctrl(method.get(), onBioControl);
  return method;
}

std::unique_ptr<SecureStream> makeTlsStream(Loop& loop, std::unique_ptr<ByteStream> below,
                                            std::unique_ptr<TlsSession> session, ByteVector refusal) {
  return std::make_unique<TlsStream>(loop, std::move(below), std::move(session), std::move(refusal));
}

}  // namespace errand::detail
