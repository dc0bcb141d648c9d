/* Attributes, info, groups, names and error handlers. */
#include "check.h"

static intptr_t deleted; /* the deleted values, as decimal digits in order */

static int record_deletion(MPI_Comm owner, int keyval, void *value, void *state) {
    int finalized;
    (void)owner, (void)keyval, (void)state;
    /* A callback may call MPI, even inside MPI_Finalize. */
    MPI_Finalized(&finalized);
    CHECK(!finalized && MPI_Barrier(MPI_COMM_SELF) == MPI_SUCCESS);
    deleted = deleted * 10 + (intptr_t)value;
    return MPI_SUCCESS;
}

static int record_type_deletion(MPI_Datatype owner, int keyval, void *value, void *state) {
    (void)owner;
    return record_deletion(MPI_COMM_NULL, keyval, value, state);
}

static int refuse_copy(MPI_Comm comm, int keyval, void *state, void *value, void *copy, int *flag) {
    (void)comm, (void)keyval, (void)state, (void)value, (void)copy, (void)flag;
    return MPI_ERR_INTERN;
}

static void attributes(void) {
    int copied, uncopied, failing, flag, *bound;
    void *value;
    MPI_Comm first, second;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag);
    CHECK(flag && *bound >= 32767);
    MPI_Sendrecv_replace(&flag, 1, MPI_INT, rank, *bound, rank, *bound, WORLD, MPI_STATUS_IGNORE);

    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, record_deletion, &copied, NULL);
    MPI_Keyval_create(MPI_NULL_COPY_FN, record_deletion, &uncopied, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, copied, (void *)1);
    MPI_Comm_set_attr(first, copied, (void *)2);
    MPI_Attr_put(first, uncopied, (void *)3);
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, copied, &value, &flag);
    CHECK(flag && value == (void *)2);
    MPI_Attr_get(second, uncopied, &value, &flag);
    CHECK(!flag);
    MPI_Comm_free_keyval(&copied);
    CHECK(copied == MPI_KEYVAL_INVALID);
    MPI_Comm_free(&second);

    MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &failing, NULL);
    MPI_Comm_set_attr(first, failing, NULL);
    MPI_Comm_set_errhandler(first, MPI_ERRORS_RETURN);
    CHECK(MPI_Comm_dup(first, &second) == MPI_ERR_INTERN);
    MPI_Comm_free(&first);
    CHECK(deleted == 12232);

    MPI_Datatype type, duplicate;
    deleted = 0;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, record_type_deletion, &copied, NULL);
    MPI_Type_set_attr(MPI_INT, copied, (void *)4);
    MPI_Type_dup(MPI_INT, &type);
    MPI_Type_dup(type, &duplicate);
    MPI_Type_set_attr(type, copied, (void *)5);
    MPI_Type_free(&type);
    MPI_Type_free(&duplicate);
    MPI_Type_delete_attr(MPI_INT, copied);
    CHECK(deleted == 4544);
}

static void info(void) {
    MPI_Info original, copy;
    char text[MPI_MAX_INFO_KEY + 1];
    int keys, flag, room = 4;
    MPI_Info_create(&original);
    MPI_Info_set(original, "colour", "red");
    MPI_Info_set(original, "shape", "round");
    MPI_Info_set(original, "colour", "orange");
    MPI_Info_dup(original, &copy);
    MPI_Info_delete(original, "colour");
    MPI_Info_get_nkeys(original, &keys);
    MPI_Info_get_nthkey(original, 0, text);
    CHECK(keys == 1 && !strcmp(text, "shape"));
    MPI_Info_get_string(copy, "colour", &room, text, &flag);
    CHECK(flag && room == 7 && !strcmp(text, "ora"));
    MPI_Info_get(copy, "shape", 2, text, &flag);
    CHECK(flag && !strcmp(text, "ro"));
    MPI_Info_get_valuelen(original, "colour", &room, &flag);
    CHECK(!flag && room == 7);
    MPI_Info_get_valuelen(MPI_INFO_ENV, "command", &room, &flag);
    CHECK(flag);
    MPI_Info_free(&original);
    MPI_Info_free(&copy);
    CHECK(copy == MPI_INFO_NULL);
}

static void groups(void) {
    MPI_Group all, reversed, evens, odds, result;
    int backwards[1][3] = {{ranks - 1, 0, -1}}, alternate[1][3] = {{0, ranks - 1, 2}};
    int from[2] = {0, MPI_PROC_NULL}, to[2], n;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_range_incl(all, 1, backwards, &reversed);
    MPI_Group_range_incl(all, 1, alternate, &evens);
    MPI_Group_range_excl(all, 1, alternate, &odds);
    MPI_Group_compare(all, reversed, &n);
    CHECK(n == MPI_SIMILAR);
    MPI_Group_rank(odds, &n);
    CHECK(n == (rank % 2 ? rank / 2 : MPI_UNDEFINED));
    MPI_Group_translate_ranks(reversed, 2, from, all, to);
    CHECK(to[0] == ranks - 1 && to[1] == MPI_PROC_NULL);
    MPI_Group_intersection(evens, odds, &result);
    CHECK(result == MPI_GROUP_EMPTY);
    MPI_Group_free(&result);
    MPI_Group_difference(all, odds, &result);
    MPI_Group_compare(result, evens, &n);
    CHECK(n == MPI_IDENT);

    MPI_Comm comm;
    MPI_Comm_create(WORLD, odds, &comm);
    CHECK((comm == MPI_COMM_NULL) == (rank % 2 == 0));
}

static void names(void) {
    char name[MPI_MAX_OBJECT_NAME], overlong[2 * MPI_MAX_OBJECT_NAME] = {0};
    int length;
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(!strcmp(name, "MPI_COMM_WORLD") && length == 14);
    MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, name, &length);
    CHECK(!strcmp(name, "MPI_C_COMPLEX"));
    MPI_Type_get_name(MPI_DOUBLE_INT, name, &length);
    CHECK(!strcmp(name, "MPI_DOUBLE_INT"));
    memset(overlong, 'x', sizeof overlong - 1);
    MPI_Comm_set_name(WORLD, overlong);
    MPI_Comm_get_name(WORLD, name, &length);
    CHECK(length == MPI_MAX_OBJECT_NAME - 1 && name[length] == 0);
}

static MPI_Comm handled_comm;
static int handled_code;

static void note_error(MPI_Comm *comm, int *code, ...) {
    handled_comm = *comm;
    handled_code = *code;
    MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN);
}

static void handlers(void) {
    MPI_Errhandler made, again, handle;
    MPI_Comm parent, child;
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_create_errhandler(note_error, &made);
    MPI_Comm_set_errhandler(parent, handle = made);
    MPI_Errhandler_free(&made);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Comm_get_errhandler(child, &again);
    CHECK(again == handle);
    MPI_Errhandler_free(&again);
    int code = MPI_Send(NULL, 0, MPI_INT, ranks, 0, child);
    CHECK(code != MPI_SUCCESS && handled_code == code && handled_comm == child);

    char text[MPI_MAX_ERROR_STRING];
    int class, found, *last;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    MPI_Comm_call_errhandler(parent, code);
    MPI_Error_string(handled_code, text, &found);
    MPI_Error_class(code, &found);
    CHECK(found == class && !strcmp(text, "out of cheese"));
    MPI_Comm_get_attr(WORLD, MPI_LASTUSEDCODE, &last, &found);
    CHECK(*last >= class && class > MPI_ERR_LASTCODE);
}

int main(void) {
    int first, second, flag;
    info();
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    attributes();
    groups();
    names();
    handlers();

    deleted = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, record_deletion, &first, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, record_deletion, &second, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, first, (void *)1);
    MPI_Comm_set_attr(MPI_COMM_SELF, second, (void *)2);
    MPI_Finalize();
    MPI_Finalized(&flag);
    CHECK(flag && deleted == 21);
    return 0;
}
