// launch merged|apart PROGRAM [ARGUMENT]...
//
// Becomes PROGRAM, in a session of its own. Deno could start one itself, but only by forking its whole address space,
// which takes longer than a short command runs, and it cannot give both output streams one pipe.

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **words) {
  if (count < 3) return 2;
  // Only one shared pipe keeps the two streams in the order in which they were written.
  if (setsid() < 0 || (strcmp(words[1], "merged") == 0 && dup2(STDOUT_FILENO, STDERR_FILENO) < 0)) {
    perror("launch");
    return 126;
  }
  // When memory runs out, the kernel should end the command, not the guest. Not every runtime has this file.
  int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (score >= 0) dprintf(score, "1000");

  execvp(words[2], words + 2);
  perror(words[2]);
  return 127;
}
