/* Brings spawned processes into the recording.
 *
 * The launcher's daemon starts them, with its own environment, and MPI has no portable way to add to that. So the root
 * of the call puts a starter ahead of each command. thapi_py/record/spawns.py writes its words. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tracer.h"

enum { MOST_WORDS = 8, LONGEST_VALUE = 1024, LONGEST_OPEN_MPI_VALUE = 255 };
enum { MPICH_INFO_NULL = 0x1c000000, PREDEFINED_HANDLES = 4096 };

/* There is none where the launcher itself is traced, since its daemons pass the tracer on. */
static char *starter[MOST_WORDS];
static size_t starter_length;

__attribute__((constructor)) static void read_starter(void) {
  const char *home = thapi_setting("THAPI_LTTNG_HOME");
  if (!home)
    return;
  char path[strlen(home) + sizeof "/starter"];
  snprintf(path, sizeof path, "%s/starter", home);
  FILE *file = fopen(path, "re");
  if (!file)
    return;
  for (size_t size = 0; starter_length < MOST_WORDS && getdelim(&starter[starter_length], &size, 0, file) > 0; size = 0)
    starter_length++;
  fclose(file);
}

/* Open MPI's predefined handles are the addresses of its objects. */
static bool is_object(const void *handle, const char *name) {
  Dl_info object;
  return !abi.has_int_handles && dladdr(handle, &object) && object.dli_sname && !strcmp(object.dli_sname, name);
}

/* To ask MPI_INFO_NULL for a key is an error. */
static bool can_have_keys(MPI_Info info) {
  if (abi.has_int_handles)
    return handle(info) != MPICH_INFO_NULL;
  return handle(info) >= PREDEFINED_HANDLES && !is_object(info, "ompi_mpi_info_null");
}

/* NULL if it has none. The caller frees it. */
static char *value_of(MPI_Info info, const char *key) {
  char value[LONGEST_VALUE + 1];
  int found = 0;
  if (can_have_keys(info))
    PMPI(Info_get)(info, key, LONGEST_VALUE, value, &found);
  return found ? strdup(value) : NULL;
}

/* Looks for `name` in `folder`, which may be empty. Relative paths begin at `start`. */
static bool is_program(const char *start, const char *folder, size_t folder_length, const char *name) {
  char *path;
  folder_length = *name == '/' ? 0 : folder_length;
  bool is_absolute = *(folder_length ? folder : name) == '/';
  if (asprintf(&path, "%s/%.*s/%s", is_absolute ? "" : start, (int)folder_length, folder, name) < 0)
    return false;
  struct stat status;
  bool found = !stat(path, &status) && S_ISREG(status.st_mode) && !access(path, X_OK);
  free(path);
  return found;
}

/* Open MPI ignores the key "path", and looks in the working folder after PATH. Hydra does neither. */
static bool is_open_mpi(void) { return getenv("OMPI_COMM_WORLD_RANK"); }

static bool launcher_would_find(const char *command, const char *start) {
  bool has_slash = strchr(command, '/');
  for (const char *at = has_slash ? NULL : getenv("PATH"), *end; at; at = *end ? end + 1 : NULL) {
    end = strchrnul(at, ':');
    if (is_program(start, at, end - at, command))
      return true;
  }
  return (has_slash || is_open_mpi()) && is_program(start, "", 0, command);
}

struct command {
  char *program;
  char **arguments; /* the starter's, then the program and its own */
  MPI_Info info;    /* a copy without "path", or NULL for the program's own */
};

static void release(struct command *command) {
  free(command->program);
  free(command->arguments);
  if (command->info)
    PMPI(Info_free)(&command->info);
}

/* False for a command that is to stay as it is: one whose absence MPI must report, or that it must copy to the nodes.
 */
static bool put_behind_starter(struct command *command, const char *name, char **arguments, MPI_Info info) {
  if (!name)
    return false;
  char *folder = is_open_mpi() ? NULL : value_of(info, "path");
  char *start = value_of(info, "wdir"), *is_copied = value_of(info, "ompi_preload_binary");
  size_t count = 0;
  while (arguments && arguments[count])
    count++;
  if (asprintf(&command->program, "%s%s%s", folder ? folder : "", folder ? "/" : "", name) < 0)
    command->program = NULL;
  command->arguments = calloc(starter_length + count + 1, sizeof *command->arguments);
  bool ok = command->program && command->arguments && !is_copied &&
            launcher_would_find(command->program, start ? start : ".") &&
            !(folder && (PMPI(Info_dup)(info, &command->info) || PMPI(Info_delete)(command->info, "path")));
  if (ok) {
    char **at = mempcpy(command->arguments, starter + 1, (starter_length - 1) * sizeof *starter);
    *at++ = command->program;
    for (size_t i = 0; i < count; i++)
      at[i] = arguments[i];
  }
  free(folder);
  free(start);
  free(is_copied);
  return ok;
}

/* The commands mean something only at the root. */
static bool is_root(int root, MPI_Comm comm) {
  int rank;
  if (!abi.known)
    thapi_warn("spawned processes may be missing: the library has the ABI of neither MPICH, Open MPI nor MPI 5");
  return abi.known && has_arguments() && !PMPI(Comm_rank)(comm, &rank) && rank == root;
}

/* Open MPI gives no communicator for programs that do not use MPI, and we count only those that do. */
static void count_spawned(const MPI_Comm *intercomm) {
  int count;
  MPI_Comm comm = (MPI_Comm)handle_at(intercomm, 0);
  if (!is_object(comm, "ompi_mpi_comm_null") && !PMPI(Comm_remote_size)(comm, &count))
    note_spawned(count);
}

int spawn(real_MPI_Comm_spawn real, const char *name, char **arguments, int most, MPI_Info info, int root,
          MPI_Comm comm, MPI_Comm *intercomm, int *errors) {
  struct command command = {0};
  unsigned errors_before = errors_handled;
  bool at_root = is_root(root, comm);
  if (at_root && starter_length && put_behind_starter(&command, name, arguments, info)) {
    name = starter[0];
    arguments = command.arguments;
    info = command.info ? command.info : info;
  }
  int result = real(name, arguments, most, info, root, comm, intercomm, errors);
  if (at_root && !result && errors_handled == errors_before)
    count_spawned(intercomm);
  release(&command);
  return result;
}

static void set_handle_at(void *handles, size_t position, uintptr_t value) {
  if (abi.has_int_handles)
    ((uint32_t *)handles)[position] = value;
  else
    ((uintptr_t *)handles)[position] = value;
}

int spawn_multiple(real_MPI_Comm_spawn_multiple real, int count, char **names, char ***arguments, const int *most,
                   const MPI_Info *infos, int root, MPI_Comm comm, MPI_Comm *intercomm, int *errors) {
  unsigned errors_before = errors_handled;
  bool at_root = is_root(root, comm);
  size_t length = at_root && starter_length && names && infos && count > 0 ? count : 0;
  struct command *commands = calloc(length, sizeof *commands);
  char **new_names = calloc(length, sizeof *new_names), ***new_arguments = calloc(length, sizeof *new_arguments);
  MPI_Info *new_infos = calloc(length, sizeof *new_infos);
  if (!commands || !new_names || !new_arguments || !new_infos)
    length = 0;
  for (size_t i = 0; i < length; i++) {
    MPI_Info info = (MPI_Info)handle_at(infos, i);
    char **own = arguments ? arguments[i] : NULL;
    bool is_changed = put_behind_starter(&commands[i], names[i], own, info);
    new_names[i] = is_changed ? starter[0] : names[i];
    new_arguments[i] = is_changed ? commands[i].arguments : own;
    set_handle_at(new_infos, i, handle(is_changed && commands[i].info ? commands[i].info : info));
  }
  int result = length ? real(count, new_names, new_arguments, most, new_infos, root, comm, intercomm, errors)
                      : real(count, names, arguments, most, infos, root, comm, intercomm, errors);
  if (at_root && !result && errors_handled == errors_before)
    count_spawned(intercomm);
  for (size_t i = 0; i < length; i++)
    release(&commands[i]);
  free(commands);
  free(new_names);
  free(new_arguments);
  free(new_infos);
  return result;
}

/* ---- In a spawned process. Open MPI 5 reports the command as its launcher got it, with spaces between the words. */

static bool may_show_starter(void) {
  return starter_length && abi.known && !abi.has_int_handles && is_open_mpi() && thapi_was_spawned();
}

/* NULL unless the text begins with the starter's arguments. */
static char *past_starter(char *text) {
  for (size_t i = 1; i < starter_length; i++) {
    size_t length = strlen(starter[i]);
    if (strncmp(text, starter[i], length) || text[length] != ' ')
      return NULL;
    text += length + 1;
  }
  return text;
}

static void set_cut_to_fit(MPI_Info info, const char *key, const char *value) {
  char cut[LONGEST_OPEN_MPI_VALUE + 1];
  if (snprintf(cut, sizeof cut, "%s", value) > 0)
    PMPI(Info_set)(info, key, cut);
}

void hide_starter(const MPI_Info *info) {
  char *text = has_arguments() && may_show_starter() ? value_of(*info, "argv") : NULL;
  char *arguments = text ? past_starter(text) : NULL, *program = strsep(&arguments, " ");
  if (program) {
    set_cut_to_fit(*info, "command", program);
    set_cut_to_fit(*info, "argv", arguments ? arguments : program);
  }
  free(text);
}

void hide_starter_from_environment_info(void) {
  if (!may_show_starter())
    return;
  MPI_Info info = dlsym(RTLD_DEFAULT, "ompi_mpi_info_env"); /* the program's copy, if it has one */
  if (info || (info = dlsym(this_implementation->core, "ompi_mpi_info_env")))
    hide_starter(&info);
  dlerror();
}
