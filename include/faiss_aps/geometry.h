// How much of a list can lie inside the query's ball: the geometry that ranks lists.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace faiss_aps {

/// One list, as one query sees it. A "key" orders results, smallest first: it is the squared
/// distance for L2 and minus the score for inner product. For inner product, the lengths here are
/// measured between directions, on the unit sphere.
struct Cell {
  uint32_t list;
  float size;           ///< vectors in the list
  float distance2;      ///< squared distance from the query to the centroid
  float radius2;        ///< mean squared distance from the list's vectors to the centroid
  float centroid_norm;  ///< length of the centroid
  float key_mean;       ///< the key of a typical vector of the list
  float key_spread;     ///< how far below key_mean the list's shell reaches
  float gap2;           ///< squared distance to the first cell's centroid, if needs_gaps()
};

/// The ball around the query that holds the results so far.
struct Ball {
  float key;      ///< the k-th key
  float radius2;  ///< its squared radius
};

/// Places a cap for each list. It only has to rank lists well: measurement sets the level at which
/// a search stops, so a poor geometry costs speed and not recall. Called from many threads.
class CapGeometry {
 public:
  virtual ~CapGeometry() = default;

  /// Saved with the index, to find the geometry again.
  virtual std::string name() const = 0;

  /// Writes, for each cell, how far its cap's plane is from the centre, in radii: 0 is half of the
  /// ball and 1 is none of it. cells[0] is the list nearest to the query.
  virtual void offsets(const Ball& ball, std::span<const Cell> cells,
                       std::span<float> out) const = 0;

  /// The share beyond offset t in a space of `dimension`. By default that of a solid ball:
  /// I(1 - t^2; (dimension + 1) / 2, 1/2) / 2. Each index tabulates it once.
  virtual double share(double t, double dimension) const;

  /// Whether offsets() reads Cell::gap2, which costs a distance for each cell.
  virtual bool needs_gaps() const { return false; }
};

/// The built-in geometry of that name, or null:
///   "cell"       the part of the list's shell that is inside the ball (the default)
///   "bisector"   the part of the ball beyond the bisector of two centroids
///   "quake"      the same, with the square root that Quake's code takes (Mohoney et al., 2025)
///   "spherical"  the cell cap on the unit sphere, for vectors of length 1
std::shared_ptr<const CapGeometry> find_geometry(const std::string& name);

/// Where the dimension that the caps use comes from.
enum class DimensionSource : uint8_t {
  fixed,      ///< ProbeOptions::fixed_dimension
  per_query,  ///< maximum likelihood over the query's nearest distances so far
  fitted,     ///< the same; older files and programs name it
};

enum class StopRuleKind : uint8_t {
  calibrated,  ///< stop at a measured yield: keeps the recall promise
  quake,       ///< Quake's summed probabilities, for comparison: promises nothing
};

struct ProbeOptions {
  std::shared_ptr<const CapGeometry> geometry = find_geometry("cell");
  DimensionSource dimension = DimensionSource::fitted;
  float fixed_dimension = 0;  ///< 0 stands for the index's d
  StopRuleKind stop_rule = StopRuleKind::calibrated;
};

}  // namespace faiss_aps
