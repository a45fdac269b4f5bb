#include "testing.h"

#include "syzencoder/base/file.h"
#include "syzencoder/base/macros.h"
#include "syzencoder/base/utf8.h"
#include "syzencoder/formats/reader.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#define SAMPLES SOURCE_DIR "/../shared/data/files"

static struct error err;
static struct buffer file;

static void set_up(void)
{
    ck_assert_int_eq(chdir(test_folder()), 0);
}

static void tear_down(void)
{
    buffer_release(&file);
}

static struct reader *open_reader(const char *path)
{
    static char *paths[1];

    paths[0] = (char *)path;

    struct reader *reader = reader_new(paths, 1, NULL, &err);
    assert_ok(reader);
    return reader;
}

/* Frees the reader. Compares with "ID=TEXT|" for each program and "!MESSAGE|" for each fault. */
static void assert_rest(struct reader *reader, const char *expected)
{
    struct buffer seen = {0};
    struct reader_item item;

    buffer_puts(&seen, "");
    for (enum reader_status status; (status = reader_next(reader, &item, &err)) != READER_END;) {
        if (status == READER_PROGRAM)
            buffer_printf(&seen, "%s=%.*s|", item.id, (int)item.size, item.text);
        else
            buffer_printf(&seen, "!%s|", err.message);
    }
    ck_assert_str_eq(seen.data, expected);
    buffer_release(&seen);
    reader_free(reader);
}

static void assert_reads(const char *expected)
{
    test_file("f", file.data, file.size);
    assert_rest(open_reader("f"), expected);
}

static void assert_gzip_reads(size_t cut, const char *expected)
{
    gzFile packed = gzopen("f", "wb");
    struct stat status;

    ck_assert_uint_eq(gzfwrite(file.data, 1, file.size, packed), file.size);
    ck_assert(gzclose(packed) == Z_OK && stat("f", &status) == 0);
    ck_assert_int_eq(truncate("f", status.st_size - (off_t)cut), 0);
    assert_rest(open_reader("f"), expected);
}

static void put_number(uint64_t value, size_t size)
{
    for (size_t i = 0; i < size; i++)
        buffer_append(&file, &(char){(char)(value >> 8 * i)}, 1);
}

static void put_header(uint32_t version)
{
    put_number(0xbaddb, 4);
    put_number(version, 4);
    put_number(5, version == 1 ? 0 : 8);
}

/* The value is one stored block of DEFLATE. NULL deletes the key. */
static void put_record(const char *key, uint64_t sequence, const char *value)
{
    put_number(0xfee1bad, 4);
    put_number(strlen(key), 4);
    buffer_puts(&file, key);
    put_number(value ? sequence : UINT64_MAX, 8);
    if (!value)
        return;
    put_number(*value ? strlen(value) + 5 : 0, 4);
    if (*value) {
        put_number(1, 1);
        put_number(strlen(value), 2);
        put_number(~strlen(value), 2);
        buffer_puts(&file, value);
    }
}

static void put_filler(size_t size)
{
    char *room = buffer_extend(&file, size);

    ck_assert_ptr_nonnull(room);
    memset(room, 'x', size);
}

#define BAD_QUOTE                                                                                  \
    "a quote is out of place or never closed, so the rest of the CSV is not read: put the whole "  \
    "cell in quotes, and double those within it|"

static const struct {
    const char *text, *expected;
} texts[] = {
    {"a()\r\nb()", "f=a()\r\nb()|"},
    {"", "f=|"},
    {"# executing program 1\na('executing program ')\n",
     "f=# executing program 1\na('executing program ')\n|"},
    {"a()\n1s ago: executing program 1 (id=7):\n\n[ 1.5] oops(1)\nexecuting program "
     "2:\r\nb()\r\n\nc()",
     "f:1=a()\n|f:5=b()\nc()\n|"},
    {"executing program 0:\na()\nkernel console output (x):\nb()\nexecuting program 1:\nc()\n"
     "last executing test programs:\nexecuting program 0:\nd()\n",
     "f:1=a()\n|f:8=d()\n|"},
    {"executing program 0:\nBUG: x\n",
     "!f: this is an execution log or a kernel report without a program|"},
    {UTF8_BYTE_ORDER_MARK "{\"program\":\"a()\"}\r\n\n "
                          "{\"id\":\"k\",\"program\":\"b()\"}\n{\"id\":7.0,\"program\":\"\"}",
     "f:1=a()|k=b()|7=|"},
    {"{\"text\":1}\n{\"id\":[],\"program\":\"\"}\n{\"id\":null,\"program\":\"executing program "
     "1\"}\n",
     "!f:1: expected an object whose \"program\" is a string|"
     "!f:2: \"id\" must be an integer, or a string without NUL|f:3=executing program 1|"},
    {"{\"x\":[NaN,-Infinity,1e999,18446744071578849280],\"program\":\"a(\\\"NaN\\\")\",\"id\":NaN}"
     "\n"
     "{\"id\":18446744071578849280,\"x\":{\"program\":\"x()\"},\"program\":\"b()\"}\n"
     "{\"program\":\"a()\",\"program\":\"b()\"}\n{\"program\":[\"a()\"]}\n{\"program\":\"a()\"\n"
     "{\"program\":\"a()\"}{}",
     "f:1=a(\"NaN\")|18446744071578849280=b()|!f:3: \"program\" comes twice|"
     "!f:4: expected an object whose \"program\" is a string|"
     "!f:5: invalid JSON at column 16: parse error: premature EOF|"
     "!f:6: invalid JSON at column 18: parse error: trailing garbage|"},
    {"[]\n{\"program\":\"a()\"}\n",
     "!f:1: expected an object whose \"program\" is a string|f:2=a()|"},
    {"[\n{\"program\":\"a()\"}\n]", "!f: this is JSON, but not JSON Lines: put each {\"program\": "
                                    "...} on a line of its own, as jq -c does|"},
    {"executing program 0:\ra()\r", "!f: its lines end in CR alone: save it with LF or CRLF|"},
    {"{\"program\":\"a()\"}\r", "f:1=a()|"},
    {"PK\x03\x04", "!f: this is not a program: it is a zip archive; unpack it first, or if it is a "
                   "workbook save it as CSV|"},
    {"executing program 0:\na(0x1)\nrmdir(./0)\npanic(0x8a3c40, 0xc000010000)\npanic({0x1, 0x2})\n"
     "WARN_ON(1)\nlock(rtnl)\nf() g()\nb(&(0x7f00-0x8)=?)\n",
     "f:1=a(0x1)\nb(&(0x7f00-0x8)=?)\n|"},
    {"executing program 1 (fault-call:1 fault-nth:4):\na()\nrmdir(./0)\nb()\nc()\n"
     "executing program 2 (fault-call:0 fault-nth:7):\nexecuting program 3:\na()\n"
     "executing program 4 (fault-call:0 fault-nth:0):\na() (async)\n"
     "executing program 5 (fault-call:0 fault-nth:0):\na() (fail_nth: 9)\n",
     "f:1=a()\nb() (fail_nth: 5)\nc()\n|f:7=a()\n|f:9=a() (async, fail_nth: 1)\n|"
     "f:11=a() (fail_nth: 9)\n|"},
    {"09:41:10 executing program:\na()\n09:41:11 executing program:\nb()\n",
     "f:1=a()\n|f:3=b()\n|"},
    {",Program ,ID\r\n0,\"a(\"\"00\"\", 1)\r\nb()\",k\r\n,,\r\n1,c(),7.0",
     "k=a(\"00\", 1)\nb()|7=c()|"},
    {UTF8_BYTE_ORDER_MARK
     "sep=;\n\"A \"title\"\n\nlabel;program\nx;a(1, 2)\nlabel;program\nx;b()\n",
     "f:5=a(1, 2)|f:7=b()|"},
    {"#,program\r1,\"a()\nb()\"\r2,c()\r", "f:2=a()\nb()|f:4=c()|"},
    {"program\tlabel\n\"a()\"\t\n", "f:2=a()|"},
    {"program\na()\nb(1, 2)\n",
     "f:2=a()|!f:3: the row has 2 cells, but the header has 1: put a program in quotes|"},
    {"program,label\n,x\na(),caf\xe9\nb(),x\n", "!f:2: the row has no program|!f:3: the label is "
                                                "not UTF-8: save the file as CSV UTF-8|f:4=b()|"},
    {"program,label\n\"a(),x\n\"b()\",y\n", "!f:2: " BAD_QUOTE},
    {"program,label\na(),x\n\"b()\n", "f:2=a()|!f:3: " BAD_QUOTE},
    {"program,label,Label\n", "!f:1: two columns are named \"label\"|"},
    {"text,label\na(),x\n", "!f: this table needs a header row, with a column named \"program\"|"},
    {"# a, program, b\na()\nprogram,label\n", "f=# a, program, b\na()\nprogram,label\n|"},
};

START_TEST(text_is_known_by_its_content)
{
    buffer_puts(&file, texts[_i].text);
    assert_reads(texts[_i].expected);
    assert_gzip_reads(0, texts[_i].expected);
}
END_TEST

START_TEST(lines_may_be_utf16)
{
    /* The bytes of U+0A00 and U+0100 together hold those of an LF, in either order. */
    static const unsigned short log[] =
        u"\ufeffexecuting program 0:\r\na('\u0100\u0a00\u0100')\r\nb()";

    for (size_t i = 0; log[i]; i++)
        put_number(_i ? __builtin_bswap16(log[i]) : log[i], 2);
    assert_reads("f:1=a('\u0100\u0a00\u0100')\nb()\n|");
}
END_TEST

START_TEST(a_log_may_start_late)
{
    put_filler(100 * KIB);
    buffer_puts(&file, "\nexecuting program 0:\na()\n");
    assert_reads("f:2=a()\n|");
}
END_TEST

START_TEST(a_huge_line_costs_only_its_program)
{
    static const char *const cases[][3] = {
        {"{\"program\":\"a()\"}\n{\"program\":\"", "\"}\n{\"program\":\"b()\"}\n",
         "f:1=a()|!f:2: \"program\" is larger than 16 MiB|f:3=b()|"},
        {"executing program 0:\n", "\nexecuting program 1:\nb()\n",
         "!f:1: the program is larger than 16 MiB|f:3=b()\n|"},
    };

    buffer_puts(&file, cases[_i][0]);
    put_filler(17 * MIB);
    buffer_puts(&file, cases[_i][1]);
    assert_reads(cases[_i][2]);
}
END_TEST

START_TEST(a_json_line_has_no_limit_but_a_value_has)
{
    buffer_puts(&file, "{\"pcs\":[");
    for (size_t i = 0; i < 5; i++) {
        buffer_puts(&file, "\"");
        put_filler(_i && i == 0 ? 33 * MIB : _i ? 0 : 4 * MIB);
        buffer_puts(&file, "\",");
    }
    buffer_puts(&file, "0],\"program\":\"a()\"}\n{\"program\":\"b()\"}");
    assert_reads(_i ? "!f:1: a value is larger than 16 MiB|f:2=b()|" : "f:1=a()|f:2=b()|");
}
END_TEST

START_TEST(utf16_is_decoded_across_reads)
{
    put_number(0xfeff, 2);
    for (const char *c = "{\"id\":\"x"; *c; c++)
        put_number((unsigned char)*c, 2);

    struct buffer expected = {0};
    buffer_puts(&expected, "x");
    for (size_t i = 0; i < 20000; i++) {
        put_number(0xde00d83d, 4);
        buffer_puts(&expected, "\U0001f600");
    }
    for (const char *c = "\",\"program\":\"\"}"; *c; c++)
        put_number((unsigned char)*c, 2);

    struct reader *reader = open_reader(test_file("f", file.data, file.size));
    struct reader_item item;
    ck_assert_int_eq(reader_next(reader, &item, &err), READER_PROGRAM);
    ck_assert(strcmp(item.id, expected.data) == 0);
    buffer_release(&expected);
    reader_free(reader);
}
END_TEST

START_TEST(cut_gzip_keeps_its_whole_lines)
{
    buffer_puts(&file, "{\"program\":\"a()\"}\n{\"program\":");
    assert_gzip_reads(4, "f:1=a()|!f:2: the packed data is cut short|");
    buffer_truncate(&file, 0);
    buffer_puts(&file, "a()\n");
    assert_gzip_reads(4, "!f: the packed data is cut short|");
}
END_TEST

START_TEST(the_last_record_of_a_key_wins)
{
    put_header(_i);
    put_record("changed", 9, "old()");
    put_record("gone", 1, "a()");
    put_record("back", 1, "a()");
    put_record("back", 0, NULL);
    put_record("empty", 1, "");
    put_record("changed", 2, "new()");
    put_record("back", 1, "b()");
    put_record("gone", 0, NULL);
    assert_reads("empty=|changed=new()|back=b()|");
    assert_gzip_reads(0, "empty=|changed=new()|back=b()|");
}
END_TEST

START_TEST(a_record_that_is_being_appended_is_left_out)
{
    put_header(2);
    put_record("k", 1, "a()");

    size_t whole = file.size;
    put_record("k", 2, "b()");
    while (file.size > whole) {
        buffer_truncate(&file, file.size - 1);
        assert_reads("k=a()|");
    }
}
END_TEST

START_TEST(damage_is_reported_and_the_rest_is_read)
{
    put_header(1);
    put_record("a", 1, "a()");
    file.data[file.size - 4] ^= 1;
    put_record("b", 1, "b()");
    buffer_puts(&file, "not a record");
    assert_reads("!f: the record at byte 66 is damaged; none after it is read|"
                 "!f:a: the compressed program is damaged|b=b()|");
    file.data[4] = 3;
    assert_reads("!f: this corpus.db has version 3, not 1 or 2|");
}
END_TEST

START_TEST(a_database_cannot_claim_much_memory)
{
    put_header(1);
    put_record("k", 1, "");
    file.data[file.size - 1] = 2; /* the value's size becomes 32 MiB */
    assert_reads("!f: the record at byte 8 is damaged; none after it is read|");
    buffer_truncate(&file, 6);
    assert_reads("!f: this corpus.db ends within its header|");
}
END_TEST

START_TEST(a_packed_program_is_bounded_too)
{
    static Bytef packed[128 * KIB];
    uLongf size = sizeof packed;

    put_filler(16 * MIB + 1);
    ck_assert_int_eq(compress2(packed, &size, (Bytef *)file.data, file.size, Z_BEST_SPEED), Z_OK);
    buffer_truncate(&file, 0);
    put_header(1);
    put_record("bomb", 1, "");
    buffer_truncate(&file, file.size - 4);
    /* Less zlib's header and checksum. */
    put_number(size - 6, 4);
    buffer_append(&file, packed + 2, size - 6);
    put_record("k", 1, "a()");
    assert_reads("!f:bomb: the program is larger than 16 MiB|k=a()|");
}
END_TEST

START_TEST(standard_input_may_be_a_pipe)
{
    int ends[2];

    put_header(2);
    put_record("k", 1, "a()");
    ck_assert(pipe(ends) == 0 && dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);
    assert_ok(file_write(ends[1], "the pipe", file.data, file.size, &err));
    close(ends[1]);
    assert_rest(open_reader("-"), "k=a()|");
}
END_TEST

START_TEST(folders_are_walked_in_order)
{
    assert_ok(file_make_folders("d/b", &err));
    test_file("d/c", "c()", 3);
    test_file("d/b/x", "x()", 3);
    test_file("d/Z", "z()", 3);
    test_file("d/.hidden", "h()", 3);
    test_file("d/empty.db", "", 0);
    ck_assert(symlink("..", "d/b/loop") == 0 && symlink("nowhere", "d/broken") == 0);
    ck_assert_int_eq(mkfifo("d/pipe", 0600), 0);

    int output = open(test_file("d/output", "o()", 3), O_RDONLY);
    struct reader *reader = open_reader(_i ? "d/" : "d");
    assert_ok(reader_ignore(reader, output, &err));
    assert_rest(reader, "d/Z=z()|d/b/x=x()|!d/broken: No such file or directory|d/c=c()|");
    close(output);
}
END_TEST

START_TEST(a_record_stays_reachable)
{
    static const char line[] = "{\"program\": \"a(\\u0000)\", \"label\": 3}";
    struct reader *reader = open_reader(test_file("f", line, strlen(line)));
    struct reader_item item;

    ck_assert_int_eq(reader_next(reader, &item, &err), READER_PROGRAM);
    ck_assert_uint_eq(item.size, 4);
    ck_assert_int_eq(json_integer_value(json_object_get(item.record, "label")), 3);
    reader_free(reader);
}
END_TEST

START_TEST(a_row_is_the_record_that_its_json_line_would_be)
{
    static const char *const rows[][2] = {
        {"1.0,\"['f', 'g']\"", "{\"label\": 1, \"functions\": [\"f\", \"g\"]}"},
        {"TRUE,\"[\"\"f\"\"]\"", "{\"label\": true, \"functions\": [\"f\"]}"},
        {"\" 007 \",f", "{\"label\": \"007\", \"functions\": \"f\"}"},
        {",", "{}"},
        {"1.20E+01,NaN", "{\"label\": 12}"},
        {"#DIV/0!,NA", "{}"},
    };
    struct reader_item item;

    buffer_printf(&file, "program,label,functions\na(),%s\n", rows[_i][0]);

    struct reader *reader = open_reader(test_file("f", file.data, file.size));
    json_t *expected = json_loads(rows[_i][1], 0, NULL);
    ck_assert_int_eq(reader_next(reader, &item, &err), READER_PROGRAM);
    ck_assert(json_equal(item.record, expected));
    json_decref(expected);
    reader_free(reader);
}
END_TEST

START_TEST(a_table_without_its_header_is_no_program)
{
    test_file("t.CSV", "\"a()\nb()\n\",1\n", 13);
    assert_rest(open_reader("t.CSV"),
                "!t.CSV: this table needs a header row, with a column named \"program\"|");
}
END_TEST

/* An object of the programs by their ids or, if those are only places, by their order. */
static json_t *read_all(const char *path, bool by_id)
{
    struct reader *reader = open_reader(path);
    json_t *programs = json_object();
    struct reader_item item;
    char number[24];

    for (enum reader_status status; (status = reader_next(reader, &item, &err)) != READER_END;) {
        assert_ok(status == READER_PROGRAM);
        snprintf(number, sizeof number, "%zu", json_object_size(programs));
        json_object_set_new(programs, by_id ? item.id : number, json_stringn(item.text, item.size));
    }
    reader_free(reader);
    return programs;
}

START_TEST(samples_give_what_syzkaller_reads)
{
    static const char *const samples[] = {SAMPLES "/corpus.db", SAMPLES "/current.log",
                                          SAMPLES "/old.log"};

    if (access(samples[_i], R_OK) != 0) {
        fprintf(stderr, "skipped: there is no %s\n", samples[_i]);
        return;
    }
    buffer_printf(&file, "%s.expected.jsonl", samples[_i]);

    json_t *ours = read_all(samples[_i], _i == 0), *theirs = read_all(file.data, _i == 0);
    if (_i == 2) {
        /* The sample's text leaves out the fault that this program's header injects. */
        const char *text = json_string_value(json_object_get(theirs, "5"));
        int end = (int)strcspn(text, "\n");

        json_object_set_new(theirs, "5",
                            json_sprintf("%.*s (fail_nth: 4)%s", end, text, text + end));
    }
    ck_assert(json_object_size(theirs) > 1 && json_equal(ours, theirs));
    json_decref(ours);
    json_decref(theirs);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("reader");
    TCase *tcase = test_case(suite, "reader");

    tcase_add_checked_fixture(tcase, set_up, tear_down);
    tcase_add_loop_test(tcase, text_is_known_by_its_content, 0, COUNT_OF(texts));
    tcase_add_loop_test(tcase, lines_may_be_utf16, 0, 2);
    tcase_add_test(tcase, a_log_may_start_late);
    tcase_add_loop_test(tcase, a_huge_line_costs_only_its_program, 0, 2);
    tcase_add_loop_test(tcase, a_json_line_has_no_limit_but_a_value_has, 0, 2);
    tcase_add_test(tcase, utf16_is_decoded_across_reads);
    tcase_add_test(tcase, cut_gzip_keeps_its_whole_lines);
    tcase_add_loop_test(tcase, the_last_record_of_a_key_wins, 1, 3);
    tcase_add_test(tcase, a_record_that_is_being_appended_is_left_out);
    tcase_add_test(tcase, damage_is_reported_and_the_rest_is_read);
    tcase_add_test(tcase, a_database_cannot_claim_much_memory);
    tcase_add_test(tcase, a_packed_program_is_bounded_too);
    tcase_add_test(tcase, standard_input_may_be_a_pipe);
    tcase_add_loop_test(tcase, folders_are_walked_in_order, 0, 2);
    tcase_add_test(tcase, a_record_stays_reachable);
    tcase_add_loop_test(tcase, a_row_is_the_record_that_its_json_line_would_be, 0, 6);
    tcase_add_test(tcase, a_table_without_its_header_is_no_program);
    tcase_add_loop_test(tcase, samples_give_what_syzkaller_reads, 0, 3);
    return suite;
}
