/* Passes file descriptors between the ranks of a node, over Unix sockets with abstract names, which
 * leave no file behind.
 *
 * Any process can see such a name and connect to it. So both ends must belong to the same user, and
 * a message must carry the receiver's secret, which travels only through the host's all_gather. All
 * messages are queued before any is read, so only all_gather ever blocks. */
#include "launch.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { SOCKET_TYPE = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, BACKLOG = 64 };

struct endpoint {
    uint64_t name, secret;
};

struct message {
    uint64_t secret, sender;
};

struct envelope {
    struct message message;
    struct iovec part;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header;
};

static void envelope_init(struct envelope *envelope) {
    *envelope = (struct envelope){.part = {&envelope->message, sizeof envelope->message},
                                  .header = {.msg_iov = &envelope->part,
                                             .msg_iovlen = 1,
                                             .msg_control = envelope->control,
                                             .msg_controllen = sizeof envelope->control}};
}

static socklen_t address_of(const struct endpoint *endpoint, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    const int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                                "opdock-%016" PRIx64, endpoint->name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static bool is_same_user(int connection) {
    struct ucred peer;
    socklen_t bytes = sizeof peer;
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0)
        return false;
    errno = EACCES;
    return peer.uid == geteuid();
}

static bool start_listening(int listener, struct endpoint *own) {
    struct sockaddr_un address;
    if (listener < 0 || getrandom(own, sizeof *own, 0) != sizeof *own)
        return false;
    const socklen_t length = address_of(own, &address);
    return bind(listener, (struct sockaddr *)&address, length) == 0 &&
           listen(listener, BACKLOG) == 0;
}

static opdock_status send_fd(const opdock_job *job, const struct endpoint *endpoints, int32_t rank,
                             int fd) {
    struct sockaddr_un address;
    struct envelope envelope;
    const socklen_t length = address_of(&endpoints[rank], &address);
    envelope_init(&envelope);
    envelope.message = (struct message){endpoints[rank].secret, (uint64_t)job->group->rank};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    const int connection = socket(AF_UNIX, SOCKET_TYPE, 0);
    const bool sent =
        connection >= 0 && connect(connection, (struct sockaddr *)&address, length) == 0 &&
        is_same_user(connection) &&
        sendmsg(connection, &envelope.header, MSG_NOSIGNAL) == sizeof envelope.message;
    const int cause = errno;
    if (connection >= 0)
        close(connection);
    return sent ? OPDOCK_OK
                : job->host->fail(OPDOCK_ERROR_UNSUPPORTED,
                                  "passing memory to rank %d, which must have the same user and "
                                  "network namespace: %s",
                                  rank, strerror(cause));
}

/* Keeps the descriptor of a rank's message, and drops any other message. */
static void receive_fd(int connection, const struct endpoint *own, int *fds) {
    struct envelope envelope;
    const struct message *message = &envelope.message;
    envelope_init(&envelope);
    const ssize_t got =
        is_same_user(connection) ? recvmsg(connection, &envelope.header, MSG_CMSG_CLOEXEC) : -1;
    const struct cmsghdr *rights = got < 0 ? NULL : CMSG_FIRSTHDR(&envelope.header);
    if (!rights || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
        return;
    for (size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
        int fd = -1;
        memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
        if (got == sizeof *message && message->secret == own->secret &&
            message->sender < MAX_RANKS && fds[message->sender] < 0)
            fds[message->sender] = fd;
        else
            close(fd);
    }
}

opdock_status fds_exchange(const opdock_job *job, const opdock_setup *setup, int own_fd,
                           uint32_t receivers, uint32_t senders, int fds[MAX_RANKS]) {
    struct endpoint own = {0};
    struct endpoint endpoints[MAX_RANKS];
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        fds[rank] = -1;
    const int listener = socket(AF_UNIX, SOCKET_TYPE, 0);
    opdock_status status =
        start_listening(listener, &own)
            ? setup->all_gather(setup, &own, sizeof own, endpoints)
            : job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "making a socket: %s", strerror(errno));
    for (int32_t rank = 0; rank < MAX_RANKS && status == OPDOCK_OK; rank++)
        status = receivers >> rank & 1 ? send_fd(job, endpoints, rank, own_fd) : OPDOCK_OK;
    if (status == OPDOCK_OK)
        status = setup->all_gather(setup, NULL, 0, NULL);
    for (int taken = 0; taken <= BACKLOG && status == OPDOCK_OK; taken++) {
        const int connection = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (connection < 0)
            break;
        receive_fd(connection, &own, fds);
        close(connection);
    }
    if (listener >= 0)
        close(listener);
    for (int32_t rank = 0; rank < MAX_RANKS && status == OPDOCK_OK; rank++)
        if ((senders >> rank & 1) && fds[rank] < 0)
            status =
                job->host->fail(OPDOCK_ERROR_UNSUPPORTED, "rank %d's memory did not arrive", rank);
    return status;
}

void fds_close(const int fds[MAX_RANKS]) {
    for (int32_t rank = 0; rank < MAX_RANKS; rank++)
        if (fds[rank] >= 0)
            close(fds[rank]);
}
