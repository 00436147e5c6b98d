#include "saved/format.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "saved/fields.h"

namespace fusewright::saved {
namespace {

using Json = nlohmann::json;

constexpr std::array<char, 12> kMagic = {'\x89', 'F', 'u', 's', 'e', 'w',
                                         'r',    'i', 'g', 'h', 't', '\n'};

struct Header {
  std::array<char, 12> magic;
  uint32_t version;
  uint64_t checksum;  // of all that follows the header
  uint64_t json_bytes;
  uint64_t code_bytes;
};
static_assert(sizeof(Header) == 40 && std::endian::native == std::endian::little);

template <class T>
concept Optional = requires(T value) { value.has_value(); };
template <class T>
concept Pair = requires(T value) { value.second; };

class Encoder {
 public:
  template <class T>
  Json write(const T& value) {
    if constexpr (std::is_same_v<T, double>) {
      return toString(value);  // JSON has no infinity
    } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, std::string>) {
      return value;
    } else if constexpr (std::is_same_v<T, std::monostate>) {
      return nullptr;
    } else if constexpr (std::is_enum_v<T>) {
      return namesOf(value).at(static_cast<size_t>(value));
    } else if constexpr (std::is_same_v<T, LibraryValue>) {
      return Json::array({namesOf(value).at(value.index()),
                          std::visit([&](const auto& each) { return write(each); }, value)});
    } else if constexpr (Optional<T>) {
      return value ? write(*value) : Json();
    } else if constexpr (Pair<T>) {
      return Json::array({write(value.first), write(value.second)});
    } else if constexpr (std::ranges::range<T>) {
      Json items = Json::array();
      for (const typename T::value_type& item : value) items.push_back(write(item));
      return items;
    } else {
      Json object;
      forEachField(const_cast<T&>(value),
                   [&](const char* name, const auto& field) { object[name] = write(field); });
      return object;
    }
  }

  // Its place in the table, after its operands.
  Json write(const Expr& expr) {
    if (const auto known = places_.find(expr); known != places_.end()) return known->second;
    Json entry = Json::array({write(expr.kind())});
    if (expr.kind() == Expr::Kind::Symbol) {
      entry.push_back(expr.name());
      entry.push_back(write(expr.varies()               ? Expr::Role::Index
                            : expr.plainlyNonNegative() ? Expr::Role::Size
                                                        : Expr::Role::Integer));
    } else if (expr.kind() == Expr::Kind::Sum || expr.asConstant()) {
      entry.push_back(expr.offset());
      for (const auto& [coefficient, monomial] : expr.terms())
        entry.push_back(write(std::pair(coefficient, monomial)));
    } else {
      for (const Expr& operand : expr.operands()) entry.push_back(write(operand));
    }
    table.push_back(std::move(entry));
    return places_[expr] = table.size() - 1;
  }

  Json table = Json::array();

 private:
  std::unordered_map<Expr, size_t> places_;
};

class Decoder {
 public:
  explicit Decoder(const Json& table) {
    // Evaluating an expression walks its tree, which a short table could make vast.
    constexpr int64_t kMostNodes = 1 << 14;
    constexpr int64_t kMostDepth = 64;
    for (const Json& entry : itemsOf(table)) {
      size_ = {1, 1};
      Expr expr = readEntry(itemsOf(entry));
      FW_CHECK(size_.nodes <= kMostNodes && size_.depth <= kMostDepth,
               "an expression is too large");
      exprs_.emplace_back(std::move(expr), size_);
    }
  }

  template <class T>
  void read(const Json& json, T& value) {
    if constexpr (std::is_same_v<T, double>) {
      const auto& text = json.get_ref<const std::string&>();
      FW_CHECK(std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc(),
               "a real is misspelt");
    } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string>) {
      json.get_to(value);
    } else if constexpr (std::is_integral_v<T>) {
      FW_CHECK(json.is_number_unsigned()
                   ? std::in_range<T>(json.get<uint64_t>())
                   : json.is_number_integer() && std::in_range<T>(json.get<int64_t>()),
               "an integer is missing or out of range");
      json.get_to(value);
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(placeAmong(namesOf(value), json));
    } else if constexpr (std::is_same_v<T, LibraryValue>) {
      constexpr int kMostNesting = 8;
      FW_CHECK(++nesting_ <= kMostNesting, "lists are nested too deeply");
      readAlternative(placeAmong(namesOf(value), json.at(0)), json.at(1), value);
      --nesting_;
    } else if constexpr (Optional<T>) {
      if (!json.is_null()) read(json, value.emplace());
    } else if constexpr (Pair<T>) {
      read(json.at(0), value.first);
      read(json.at(1), value.second);
    } else if constexpr (requires { value.resize(0); }) {
      for (const Json& item : itemsOf(json)) value.push_back(as<typename T::value_type>(item));
    } else if constexpr (std::ranges::range<T>) {
      for (size_t i = 0; i < value.size(); ++i) read(json.at(i), value[i]);
    } else if constexpr (!std::is_same_v<T, std::monostate>) {
      forEachField(value, [&](const char* name, auto& field) { read(json.at(name), field); });
    }
  }

  void read(const Json& json, Expr& expr) {
    const auto place = as<size_t>(json);
    FW_CHECK(place < exprs_.size(), "there is no expression ", place);
    expr = exprs_[place].first;
    size_.nodes += exprs_[place].second.nodes;
    size_.depth = std::max(size_.depth, exprs_[place].second.depth + 1);
  }

  template <class T>
  T as(const Json& json) {
    T value{};
    read(json, value);
    return value;
  }

 private:
  struct TreeSize {
    int64_t nodes = 0;
    int64_t depth = 0;
  };

  static const Json::array_t& itemsOf(const Json& json) {
    return json.get_ref<const Json::array_t&>();
  }

  static size_t placeAmong(const Names& names, const Json& json) {
    const auto found = std::ranges::find(names, json.get_ref<const std::string&>());
    FW_CHECK(found != names.end(), "a name is unknown where ", names[0], " could stand");
    return found - names.begin();
  }

  template <size_t kIndex = 0>
  void readAlternative(size_t index, const Json& json, LibraryValue& value) {
    if constexpr (kIndex < std::variant_size_v<LibraryValue>)
      index == kIndex ? read(json, value.emplace<kIndex>())
                      : readAlternative<kIndex + 1>(index, json, value);
  }

  // A sum within a product would be multiplied out.
  static Expr asMonomial(Expr expr) {
    FW_CHECK(expr.kind() != Expr::Kind::Sum && !expr.asConstant(), "a term is no monomial");
    return expr;
  }

  static int64_t asConstant(int64_t value) {
    constexpr int64_t kLargest = int64_t{1} << 62;
    FW_CHECK(value >= -kLargest && value <= kLargest, "a constant is too large");
    return value;
  }

  Expr readEntry(const Json::array_t& entry) {
    constexpr size_t kMostOperands = 1024;
    FW_CHECK(entry.size() >= 2 && entry.size() <= kMostOperands, "an expression has ", entry.size(),
             " parts");
    const auto operand = [&](size_t i) { return as<Expr>(entry.at(i)); };
    switch (as<Expr::Kind>(entry[0])) {
      case Expr::Kind::Symbol:
        return Expr::symbol(as<std::string>(entry[1]), as<Expr::Role>(entry.at(2)));
      case Expr::Kind::FloorDiv: return floorDiv(operand(1), operand(2));
      case Expr::Kind::Mod: return floorMod(operand(1), operand(2));
      case Expr::Kind::Min: return minOf(operand(1), operand(2));
      case Expr::Kind::Max: return maxOf(operand(1), operand(2));
      case Expr::Kind::Product: {
        Expr product = 1;
        for (size_t i = 1; i < entry.size(); ++i) product = product * asMonomial(operand(i));
        return product;
      }
      default: break;
    }
    std::vector<Expr::Term> terms;
    for (size_t i = 2; i < entry.size(); ++i) {
      const auto [coefficient, monomial] = as<std::pair<int64_t, Expr>>(entry[i]);
      terms.push_back({asConstant(coefficient), asMonomial(monomial)});
    }
    return sumOf(std::move(terms), asConstant(as<int64_t>(entry[1])));
  }

  std::vector<std::pair<Expr, TreeSize>> exprs_;
  TreeSize size_;  // of the entry that is being read
  int nesting_ = 0;
};

ProgramRecord decodeContents(std::string_view text, std::string_view code) {
  const Json json = Json::parse(text);
  Decoder decoder(json.at("expressions"));
  auto program = decoder.as<ProgramRecord>(json.at("program"));
  for (const size_t size : decoder.as<std::vector<size_t>>(json.at("binaries"))) {
    FW_CHECK(size <= code.size(), "a kernel's code lies past the end");
    program.binaries.emplace_back(code.substr(0, size));
    code.remove_prefix(size);
  }
  checkReferences(program);
  return program;
}

}  // namespace

std::string encode(const ProgramRecord& program) {
  Encoder encoder;
  Json json = {{"program", encoder.write(program)}, {"binaries", Json::array()}};
  json["expressions"] = std::move(encoder.table);
  for (const std::string& binary : program.binaries) json["binaries"].push_back(binary.size());
  std::string contents = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  const size_t json_bytes = contents.size();
  for (const std::string& binary : program.binaries) contents += binary;
  const Header header{kMagic, kFormatVersion, checksumOf(contents), json_bytes,
                      contents.size() - json_bytes};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + contents;
}

ProgramRecord decode(std::string_view bytes) {
  const std::string_view magic(kMagic.data(), kMagic.size());
  FW_CHECK(!bytes.empty() && magic.starts_with(bytes.substr(0, magic.size())),
           "it is not a saved Fusewright program");
  Header header{};
  FW_CHECK(bytes.size() >= sizeof(header), "it is truncated: it has only ", bytes.size(), " bytes");
  std::memcpy(&header, bytes.data(), sizeof(header));
  FW_CHECK(header.version <= kFormatVersion, "it has version ", header.version,
           " of the format, but this release reads up to version ", kFormatVersion,
           "; update Fusewright");
  const std::string_view contents = bytes.substr(sizeof(header));
  FW_CHECK(header.json_bytes <= contents.size() &&
               header.code_bytes <= contents.size() - header.json_bytes,
           "it is truncated: its header counts more than its ", bytes.size(), " bytes");
  FW_CHECK(header.version > 0 && header.checksum == checksumOf(contents),
           "it is damaged: its checksum does not match");
  try {
    return decodeContents(contents.substr(0, header.json_bytes),
                          contents.substr(header.json_bytes));
  } catch (const std::exception& error) {
    throw Error(str("it is damaged: ", error.what()));
  }
}

}  // namespace fusewright::saved
