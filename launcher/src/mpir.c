/* The MPI Forum's MPIR process acquisition interface. Debuggers find these by name and read their C types
 * from the debug information, which is why this is not Rust. */

typedef struct MPIR_PROCDESC {
    const char *host_name;
    const char *executable_name;
    int pid;
} MPIR_PROCDESC;

enum { MPIR_NULL, MPIR_DEBUG_SPAWNED, MPIR_DEBUG_ABORTING };

volatile int MPIR_being_debugged;
volatile int MPIR_debug_state;
MPIR_PROCDESC *MPIR_proctable;
int MPIR_proctable_size;
const char *MPIR_debug_abort_string;

/* Only their presence counts: mpiexec is no rank, and it lets the ranks go on by itself. */
int MPIR_i_am_starter;
int MPIR_partial_attach_ok;

__attribute__((noinline)) void MPIR_Breakpoint(void) { __asm__ volatile("" ::: "memory"); }

int weft_debugger_is_attached(void) { return MPIR_being_debugged; }

void weft_debugger_spawned(MPIR_PROCDESC *table, int size) {
    MPIR_proctable = table;
    MPIR_proctable_size = size;
    MPIR_debug_state = MPIR_DEBUG_SPAWNED;
    MPIR_Breakpoint();
}

void weft_debugger_aborting(const char *reason) {
    MPIR_debug_abort_string = reason;
    MPIR_debug_state = MPIR_DEBUG_ABORTING;
    MPIR_Breakpoint();
}
