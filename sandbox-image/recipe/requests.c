// Preloaded into git and rm. Where a cover refuses a write, this asks the host to make it.
//
// It decides nothing: the host judges each request, and a program that goes round this library meets the cover. A request
// is three fields that end in NUL (action, path, mode or second path) and then the content. The answer is an errno.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define SOCKET "/dev/shm/picket-requests"

// Git replaces a file by removing and creating it. The removal waits for the next write, so that the two can become one
// write in place, which leaves the cover on.
static struct {
  pid_t owner;
  char path[PATH_MAX];
} doomed;

// A covered file that is being written. Its content gathers in memory until git closes it or asks about it.
static struct {
  pid_t owner;
  int descriptor;
  mode_t mode;
  char path[PATH_MAX];
} draft;

static int is_covered(void) { return errno == EROFS || errno == EBUSY; }

static int make_absolute(const char *path, char *whole) {
  whole[0] = 0;
  if (path[0] != '/' && !getcwd(whole, PATH_MAX)) return 0;
  if (strlen(whole) + strlen(path) + 2 > PATH_MAX) return 0;
  strcat(strcat(whole, "/"), path);
  return 1;
}

static int send_all(int to, const char *bytes, size_t left) {
  for (ssize_t sent; left > 0; bytes += sent, left -= sent) {
    while ((sent = send(to, bytes, left, MSG_NOSIGNAL)) < 0)
      if (errno != EINTR) return 0;
  }
  return 1;
}

// Sends `content`, a descriptor or -1, from its start. With no answer, errno stays the cover's.
static int ask(const char *action, const char *path, const char *detail, int content) {
  int refusal = errno, host = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  struct sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = SOCKET};
  char whole[PATH_MAX], chunk[16384];
  unsigned char answer = refusal;
  int is_sent = host >= 0 && make_absolute(path, whole) && connect(host, &address, sizeof address) == 0 &&
                send_all(host, action, strlen(action) + 1) && send_all(host, whole, strlen(whole) + 1) &&
                send_all(host, detail, strlen(detail) + 1);
  ssize_t count = 0;
  for (off_t at = 0; is_sent && content >= 0 && (count = pread(content, chunk, sizeof chunk, at)) > 0; at += count)
    is_sent = send_all(host, chunk, count);
  if (is_sent && count == 0 && shutdown(host, SHUT_WR) == 0)
    while (read(host, &answer, 1) < 0 && errno == EINTR) {}
  if (host >= 0) syscall(SYS_close, host);
  errno = answer;
  return answer ? -1 : 0;
}

static const char *mode_name(mode_t mode) { return mode & S_IXUSR ? "executable" : "plain"; }

// Drops the waiting removal if `written` takes that file's place, and otherwise makes it. Says which.
static int settle_removal(const char *written) {
  char whole[PATH_MAX];
  if (!doomed.owner || doomed.owner != getpid()) return 0;
  doomed.owner = 0;
  if (written && make_absolute(written, whole) && strcmp(whole, doomed.path) == 0) return 1;
  errno = EBUSY;
  ask("remove", doomed.path, "", -1);
  return 0;
}

__attribute__((destructor)) static void at_exit(void) { settle_removal(NULL); }

static int is_draft(int descriptor) { return draft.owner && draft.descriptor == descriptor && draft.owner == getpid(); }

static int send_draft(void) {
  draft.owner = 0;
  errno = EROFS;
  return ask("write", draft.path, mode_name(draft.mode), draft.descriptor);
}

static int open_or_draft(const char *path, int flags, mode_t mode) {
  int is_whole = (flags & O_CREAT) && (flags & (O_EXCL | O_TRUNC)) && (flags & O_ACCMODE) == O_WRONLY;
  // A hook inherits this library, and may ask about a file or close a copy of its descriptor before it has written.
  is_whole = is_whole && strncmp(program_invocation_short_name, "git", 3) == 0;
  if (!is_whole || !settle_removal(path)) {
    int opened = syscall(SYS_openat, AT_FDCWD, path, flags, mode);
    if (opened >= 0 || !is_whole || !is_covered() || ask("replace", path, "", -1) < 0) return opened;
  }
  struct stat old;
  if ((flags & O_TRUNC) && syscall(SYS_newfstatat, AT_FDCWD, path, &old, 0) == 0) mode = old.st_mode;
  errno = EROFS;
  if (draft.owner == getpid() || !make_absolute(path, draft.path)) return -1;
  draft.descriptor = syscall(SYS_memfd_create, "draft", 0);
  draft.owner = draft.descriptor < 0 ? 0 : getpid();
  draft.mode = mode;
  return draft.descriptor;
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_or_draft(path, flags, mode);
}
int open64(const char *, int, ...) __attribute__((alias("open")));

// Git stores this answer in its index, so it must describe the file that the host wrote. One that the host held back
// keeps the draft's, and so shows as changed.
static int describe(int descriptor, void *found) {
  int written = is_draft(descriptor) && send_draft() == 0;
  return written ? syscall(SYS_newfstatat, AT_FDCWD, draft.path, found, 0) : syscall(SYS_fstat, descriptor, found);
}
int fstat(int descriptor, struct stat *found) { return describe(descriptor, found); }
int fstat64(int descriptor, struct stat64 *found) { return describe(descriptor, found); }
// What the two are called before glibc 2.33.
int __fxstat(int version __attribute__((unused)), int descriptor, void *found) { return describe(descriptor, found); }
int __fxstat64(int, int, void *) __attribute__((alias("__fxstat")));

// A file that is held back is no failure: git would stop with half of the tree changed.
int close(int descriptor) {
  if (is_draft(descriptor)) send_draft();
  return syscall(SYS_close, descriptor);
}

int unlink(const char *path) {
  settle_removal(NULL);
  if (syscall(SYS_unlinkat, AT_FDCWD, path, 0) == 0) return 0;
  int refusal = errno;
  if (!is_covered() || faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0) return -1;
  errno = refusal;
  if (ask("replace", path, "", -1) < 0 || !make_absolute(path, doomed.path)) return -1;
  doomed.owner = getpid();
  return 0;
}

int rename(const char *from, const char *to) {
  char whole[PATH_MAX];
  settle_removal(to);
  if (syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, to, 0) == 0) return 0;
  if ((!is_covered() && errno != EXDEV) || !make_absolute(to, whole)) return -1;
  return ask("move", from, whole, -1);
}

int symlink(const char *target, const char *path) {
  errno = EROFS;
  if (!settle_removal(path)) {
    if (syscall(SYS_symlinkat, target, AT_FDCWD, path) == 0) return 0;
    if (!is_covered()) return -1;
  }
  return ask("link", path, target, -1);
}

int mkdir(const char *path, mode_t mode) {
  settle_removal(NULL);
  if (syscall(SYS_mkdirat, AT_FDCWD, path, mode) == 0) return 0;
  return is_covered() ? ask("make-folder", path, "", -1) : -1;
}

int rmdir(const char *path) {
  settle_removal(NULL);
  if (syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR) == 0) return 0;
  return is_covered() || errno == ENOTEMPTY ? ask("remove-folder", path, "", -1) : -1;
}

// The only one of these that rm uses. A folder that is a mount point stays, and counts as removed once it is empty.
int unlinkat(int folder, const char *name, int flags) {
  if (syscall(SYS_unlinkat, folder, name, flags) == 0) return 0;
  if (!(flags & AT_REMOVEDIR) || (errno != EBUSY && errno != ENOTEMPTY)) return -1;
  if (folder == AT_FDCWD || name[0] == '/') return ask("remove-folder", name, "", -1);
  int refusal = errno;
  char link[32] = "/proc/self/fd/", whole[PATH_MAX], *digit = link + strlen(link);
  for (int rest = folder; rest > 9; rest /= 10) digit++;
  for (int rest = folder; *digit != '/'; rest /= 10) *digit-- = '0' + rest % 10;
  ssize_t length = readlink(link, whole, PATH_MAX - 1);
  errno = refusal;
  if (length < 0 || length + strlen(name) + 2 > PATH_MAX) return -1;
  whole[length] = 0;
  return ask("remove-folder", strcat(strcat(whole, "/"), name), "", -1);
}
