// keeper LEASE SECONDS PROCESSES PROGRAM [ARGUMENT]...
//
// The init of a container on another machine, where nobody may be left to remove it. It runs PROGRAM, and ends the
// container once the file LEASE is gone or has not changed for SECONDS. No other process of the container can stop
// that: the kernel drops their signals to an init, and this one cannot be traced.
//
// PROCESSES limits the user's processes, unless it is 0. $PICKET_PROBES holds pairs of an address and a port. Once the
// host has sent a byte, the keeper prints a line of those that it could reach, and goes on only if that is empty.

#include <errno.h>
#include <netdb.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_PROBES = 8, PROBE_MILLISECONDS = 1000, ROUNDS = 8, FAILED = 125, LAPSED = 124 };

static _Noreturn void fail(const char *what) {
  perror(what);
  exit(FAILED);
}

static long now(void) {
  struct timespec time;
  if (clock_gettime(CLOCK_MONOTONIC, &time) < 0) fail("clock");
  return time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

// Writes those of `probes` that take a connection into `reached`. What cannot be tried proves nothing, and is fatal.
static void probe(char *probes, char *reached, size_t room) {
  struct pollfd sockets[MOST_PROBES];
  char *hosts[MOST_PROBES], *ports[MOST_PROBES];
  int count = 0;
  for (char *host = strtok(probes, " "); host; host = strtok(NULL, " "), count++) {
    struct addrinfo *found, wanted = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char *port = strtok(NULL, " ");
    errno = EINVAL;
    if (count == MOST_PROBES || !port || getaddrinfo(host, port, &wanted, &found) != 0) fail(host);
    int descriptor = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) fail("socket");
    if (connect(descriptor, found->ai_addr, found->ai_addrlen) < 0 && errno != EINPROGRESS) {
      close(descriptor);
      descriptor = -1;
    }
    freeaddrinfo(found);
    hosts[count] = host, ports[count] = port, sockets[count] = (struct pollfd){.fd = descriptor, .events = POLLOUT};
  }
  long deadline = now() + PROBE_MILLISECONDS;
  *reached = 0;
  for (int index = 0; index < count; index++) {
    if (sockets[index].fd < 0) continue;
    long left = deadline - now();
    int ready = poll(&sockets[index], 1, left > 0 ? left : 0), error;
    socklen_t size = sizeof error;
    if (ready < 0 || getsockopt(sockets[index].fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0) fail("probe");
    size_t used = strlen(reached);
    if (ready && !error) snprintf(reached + used, room - used, "%s%s:%s", used ? ", " : "", hosts[index], ports[index]);
    close(sockets[index].fd);
  }
}

// A cluster may apply its network policy a moment after a pod has started, so this is tried for a while.
static void prove_cut_off(const char *probes) {
  char reached[512], copy[512];
  errno = E2BIG;
  if (strlen(probes) >= sizeof copy) fail("probes");
  for (int round = 1; probe(strcpy(copy, probes), reached, sizeof reached), *reached && round < ROUNDS; round++) sleep(1);
  if (dprintf(STDOUT_FILENO, "%s\n", reached) < 0 || *reached) exit(FAILED);
}

// Prints nothing, since the zone could have filled the pipes.
static _Noreturn void keep(pid_t program, const char *lease, long patience, const sigset_t *children) {
  struct stat last = {0}, found;
  for (long renewed = now(); now() - renewed < patience;) {
    int status;
    for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0 && now() - renewed < patience;) {
      if (ended == program) exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    if (stat(lease, &found) < 0) {
      if (errno == ENOENT && last.st_mtime) break;
    } else if (found.st_mtime != last.st_mtime) {
      last = found, renewed = now();
    }
    sigtimedwait(children, NULL, &(struct timespec){.tv_sec = 1});
  }
  exit(LAPSED);
}

int main(int count, char **words) {
  if (count < 5) return 2;
  if (prctl(PR_SET_DUMPABLE, 0) < 0) fail("prctl");
  long patience = atol(words[2]) * 1000;
  rlim_t processes = atol(words[3]);
  if (processes && setrlimit(RLIMIT_NPROC, &(struct rlimit){processes, processes}) < 0) fail("setrlimit");

  char byte;
  struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
  if (poll(&input, 1, patience) != 1 || read(STDIN_FILENO, &byte, 1) != 1) return LAPSED;
  prove_cut_off(getenv("PICKET_PROBES") ? getenv("PICKET_PROBES") : "");
  unsetenv("PICKET_PROBES");

  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  sigprocmask(SIG_BLOCK, &children, NULL);
  pid_t program = fork();
  if (program < 0) fail("fork");
  if (program > 0) keep(program, words[1], patience, &children);
  sigprocmask(SIG_UNBLOCK, &children, NULL);
  execv(words[4], words + 4);
  fail(words[4]);
}
