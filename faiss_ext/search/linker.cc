#include "faiss_ext/search/linker.h"

#include <boost/unordered/unordered_flat_map.hpp>

#include <algorithm>
#include <numeric>

#include "faiss_aps/cancel.h"
#include "faiss_ext/runtime/parallel.h"
#include "faiss_ext/validation.h"

namespace faiss_aps {
namespace {

// A neighbour is left out if a chosen one is this much nearer to it, in squared distance.
constexpr float kOcclusion = 1.2F;

// The links are chosen among half as many more neighbours, found at this recall. Those in far lists
// matter most: at 0.8, walks for unlike queries are twice as long. So they are sought in lists. A
// walk would miss just those to which links are lacking, and the graph would decay under churn.
constexpr float kNeighbourRecall = 0.95F;
// Those that an estimate loses are as good as any others, so the doubtful are not re-ranked.
constexpr float kNeighbourEpsilon = 0.3F;

constexpr size_t kPiece = 16;

// Reusable.
class Pruner {
 public:
  explicit Pruner(const ListStore& store) : store_(store), d_(store.ivf().d) {}

  // It lasts until clear().
  const float* open(Position position) {
    const ListView& view = views_.emplace_back(store_.open(position.list));
    if (buffers_.size() < views_.size()) buffers_.emplace_back(d_);
    scan::prefetch(view.code(position.offset), sizeof(float) * d_);
    return store_.vector(view, position.offset, buffers_[views_.size() - 1].data());
  }
  void clear() { views_.clear(); }

  // The links of `x` among these: first the firm, then the nearest of the rest.
  void prune(const float* x, std::span<const Handle> among, Node& node) {
    const Links& links = *store_.links();
    const size_t degree = links.graph.degree();
    near_.clear();
    for (const Handle other : among) near_.push_back({0, other, open(links.find(other))});
    for (Near& other : near_) other.distance = scan::squared_distance(x, other.x, d_);
    std::erase_if(near_, [](const Near& other) { return std::isnan(other.distance); });
    std::ranges::sort(near_, {}, &Near::distance);
    auto chosen = near_.begin();
    for (auto next = near_.begin(); next != near_.end() && node.firm < degree; ++next) {
      const auto stands_in = [&](const Near& link) {
        return kOcclusion * scan::squared_distance(link.x, next->x, d_) <= next->distance;
      };
      if (std::any_of(near_.begin(), chosen, stands_in)) continue;
      std::rotate(chosen++, next, next + 1);
      ++node.firm;
    }
    for (const Near& other : std::span(near_).first(std::min(degree, near_.size())))
      node.links.push_back(other.vector);
  }

 private:
  struct Near {
    float distance;
    Handle vector;
    const float* x;
  };

  const ListStore& store_;
  size_t d_;
  std::vector<ListView> views_;
  std::vector<std::vector<float>> buffers_;
  std::vector<Near> near_;
};

Node node_of(const Graph& graph, Handle vector) {
  Node node{vector};
  for (size_t slot = 0; const Handle other : graph.links(vector)) {
    const bool firm = slot++ < graph.firm(vector);
    if (other == vector || !graph.is_alive(other)) continue;
    node.links.push_back(other);
    node.firm += static_cast<size_t>(firm);
  }
  return node;
}

// Offers take the places of spare links. When none is left, all are pruned, and a quarter of the
// slots are made spare again, so that this is rare.
void accept(Node& node, std::span<const std::pair<Handle, Handle>> offers, const Links& links,
            Pruner& pruner) {
  const size_t degree = links.graph.degree();
  for (const auto& [to, offer] : offers) {
    const auto firm_end = node.links.begin() + static_cast<ptrdiff_t>(node.firm);
    const auto known = std::ranges::find(node.links, offer);
    if (known < firm_end) continue;
    if (known == node.links.end()) {
      node.links.insert(firm_end, offer);
    } else {
      std::rotate(firm_end, known, known + 1);
    }
    ++node.firm;
  }
  if (node.firm > degree) {
    Node pruned{node.vector};
    pruner.clear();
    pruner.prune(pruner.open(links.find(node.vector)), std::span(node.links).first(node.firm),
                 pruned);
    node = std::move(pruned);
    node.firm = std::min(node.firm, degree - degree / 4);
  }
  node.links.resize(std::min(node.links.size(), degree));
}

}  // namespace

std::vector<Node> plan_links(const ListStore& store, SearcherPool& searchers,
                             probe::Controller& controller, std::span<const Handle> vectors) {
  const Links& links = *store.links();
  const Graph& graph = links.graph;
  std::vector<Node> nodes(vectors.size());
  parallel_pieces(vectors.size(), kPiece, [&](size_t first, size_t end) {
    CancelScope::check();
    Request request{.wanted = {graph.degree() + graph.degree() / 2},
                    .goal = {kNeighbourRecall},
                    .scan = {.max_epsilon = kNeighbourEpsilon}};
    Pruner pruner(store);
    std::vector<Handle> found;
    searchers.lend([&](Searcher& searcher) {
      for (size_t i = first; i < end; ++i) {
        request.scan.left_out = links.find(vectors[i]);
        pruner.clear();
        const float* x = pruner.open(*request.scan.left_out);
        found.clear();
        for (const Hit& hit : searcher.search(controller, x, request, false))
          found.push_back(links.at(hit.position));
        nodes[i].vector = vectors[i];
        pruner.prune(x, found, nodes[i]);
      }
    });
  });

  // To whom, and of whom. A vector is offered again the firm links that it had.
  std::vector<std::pair<Handle, Handle>> offers;
  boost::unordered_flat_map<Handle, size_t> places;
  for (const Node& node : nodes) {
    places.emplace(node.vector, &node - nodes.data());
    for (const Handle other : std::span(node.links).first(node.firm))
      offers.emplace_back(other, node.vector);
    const Node old = node_of(graph, node.vector);
    for (const Handle other : std::span(old.links).first(old.firm))
      offers.emplace_back(node.vector, other);
  }
  std::ranges::stable_sort(offers, {}, &std::pair<Handle, Handle>::first);
  std::vector<std::pair<size_t, size_t>> runs;  // where its offers begin, and its node
  for (size_t i = 0; i < offers.size(); ++i) {
    if (i > 0 && offers[i].first == offers[i - 1].first) continue;
    const auto [place, is_new] = places.try_emplace(offers[i].first, nodes.size());
    if (is_new) nodes.push_back(node_of(graph, offers[i].first));
    runs.emplace_back(i, place->second);
  }
  runs.emplace_back(offers.size(), 0);
  parallel_pieces(runs.size() - 1, kPiece * kPiece, [&](size_t first, size_t end) {
    Pruner pruner(store);
    for (size_t i = first; i < end; ++i) {
      const auto [start, place] = runs[i];
      accept(nodes[place], std::span(offers).subspan(start, runs[i + 1].first - start), links,
             pruner);
    }
  });
  return nodes;
}

}  // namespace faiss_aps
