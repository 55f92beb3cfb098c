/* Who runs each kind of call on one device: a table in memory, and a file that processes share.
 *
 * The first verdict on a signature stands, in both. So threads and processes that measure at once
 * agree, with no lock that a fork could inherit or that could be held against the GIL.
 *
 * A line of the file is such as "91c4d2e07a3b5f18 opdock topk 4.21": the signature, who runs it,
 * and for a reader the op and its gain. Any other line is passed over. */
#pragma once

#include <c10/util/ScopeExit.h>

#include <atomic>
#include <charconv>
#include <cinttypes>
#include <cstdio>
#include <fcntl.h>
#include <string>
#include <string_view>
#include <sys/stat.h>
#include <unistd.h>

namespace shim {

enum class Verdict : uint64_t { UNKNOWN, OPDOCK, PYTORCH, CAPTURED };

class Verdicts {
  public:
    /* With an empty path, nothing is stored. */
    explicit Verdicts(std::string path) : path(std::move(path)) {}

    Verdict find(uint64_t signature) {
        return settle(signature, Verdict::UNKNOWN);
    }

    /* Returns the verdict that stands. PyTorch has the calls that find no room in the table. */
    Verdict settle(uint64_t signature, Verdict verdict) {
        const uint64_t key = signature & ~VERDICT_BITS;
        for (uint64_t probe = 0; probe < MOST_PROBES; probe++) {
            std::atomic<uint64_t> &slot = slots[((signature >> 32) + probe) % SLOTS];
            uint64_t seen = slot.load(std::memory_order_relaxed);
            if (!seen && (verdict == Verdict::UNKNOWN ||
                          slot.compare_exchange_strong(seen, key | static_cast<uint64_t>(verdict))))
                return verdict;
            if ((seen & ~VERDICT_BITS) == key)
                return static_cast<Verdict>(seen & VERDICT_BITS);
        }
        return Verdict::PYTORCH;
    }

    /* Takes in the lines that the file has gained. */
    void read() {
        const int file = open_file();
        if (file < 0)
            return;
        const auto closer = c10::make_scope_exit([file] { close(file); });
        const off_t size = lseek(file, 0, SEEK_END);
        const off_t known = bytes_read;
        const off_t start = known <= size ? known : 0;
        std::string text(static_cast<size_t>(std::max<off_t>(size - start, 0)), '\0');
        if (pread(file, text.data(), text.size(), start) != std::ssize(text))
            return;
        size_t done = 0;
        for (size_t end; (end = text.find('\n', done)) != text.npos; done = end + 1)
            read_line(std::string_view(text).substr(done, end - done));
        bytes_read = start + static_cast<off_t>(done);
    }

    /* Appends a line. It is one write, so lines do not mingle. */
    bool write(uint64_t signature, Verdict verdict, const char *op, double gain) const {
        const int file = open_file();
        if (file < 0)
            return false;
        const auto closer = c10::make_scope_exit([file] { close(file); });
        return dprintf(file, "%016" PRIx64 " %s %s %.2f\n", signature,
                       verdict == Verdict::OPDOCK ? "opdock" : "torch", op, gain) > 0;
    }

  private:
    static constexpr uint64_t VERDICT_BITS = 3, SLOTS = 1 << 16, MOST_PROBES = 64;
    static constexpr off_t MOST_BYTES = 1 << 20; /* which fill half of the slots */

    /* A file that is not the user's alone, or has grown too long, is begun again. */
    int open_file() const {
        struct stat status;
        if (lstat(path.c_str(), &status) == 0 &&
            (!S_ISREG(status.st_mode) || status.st_uid != geteuid() || status.st_mode & 022 ||
             status.st_size > MOST_BYTES) &&
            unlink(path.c_str()) != 0)
            return -1;
        return open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    }

    void read_line(std::string_view line) {
        uint64_t signature = 0;
        if (std::from_chars(line.begin(), line.end(), signature, 16).ptr - line.begin() != 16)
            return;
        if (line.substr(16).starts_with(" opdock "))
            settle(signature, Verdict::OPDOCK);
        else if (line.substr(16).starts_with(" torch "))
            settle(signature, Verdict::PYTORCH);
    }

    const std::string path;
    std::atomic<off_t> bytes_read = 0;
    std::atomic<uint64_t> slots[SLOTS] = {}; /* each a signature, with a verdict in its low bits */
};

} // namespace shim
