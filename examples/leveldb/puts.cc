// "put" stores keys with sync=true, and prints each once LevelDB has acknowledged it.
// "check" opens the database, which recovers it, and asks for the keys on its standard input.
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>

#include <leveldb/db.h>

static std::string value_of(const std::string &key)
{
    return std::string(20000, key[0]);
}

static void require(bool holds, const std::string &complaint)
{
    if (!holds) {
        std::cerr << complaint << "\n";
        std::exit(1);
    }
}

int main(int argc, char **argv)
{
    const char *const directory = std::getenv("RCUFS_DIR");
    require(argc == 2 && directory, "usage: RCUFS_DIR=DIR puts (put | check)");
    leveldb::Options options;
    options.create_if_missing = true;
    options.write_buffer_size = 65536; // A small buffer makes a short run switch logs.
    leveldb::DB *opened;
    const leveldb::Status status =
        leveldb::DB::Open(options, std::string(directory) + "/db", &opened);
    require(status.ok(), status.ToString());
    const std::unique_ptr<leveldb::DB> db(opened);

    if (std::string(argv[1]) == "put") {
        leveldb::WriteOptions durably;
        durably.sync = true;
        for (std::string key = "a"; key < "m"; key[0]++) {
            require(db->Put(durably, key, value_of(key)).ok(), "cannot put " + key);
            std::cout << key << std::endl;
        }
    } else {
        for (std::string key, value; std::cin >> key;)
            require(db->Get({}, key, &value).ok() && value == value_of(key), "lost " + key);
    }
}
