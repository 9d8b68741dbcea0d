# Optimiser and encoder settings, shared by every algorithm.

betas: [0.9, 0.999]     # Adam's betas; [0, 0.99] approximates RMSProp
eps: 1.0e-5             # Adam's epsilon
amsgrad: false          # use the AMSGrad variant of Adam
muon: false             # update the hidden weight matrices by Muon, with betas[0] as its momentum; the rest stays with Adam
max_grad_norm: null     # clip the gradient to this norm; null: no clipping
normalize_observations: true  # normalise each element or pixel by its running mean and variance
guard_constant_features: true  # scale a vector's element that has never varied by its size, and not by its tiny deviation
robust_statistics: true  # normalise values of any size, keep rare outliers out of the statistics, and limit outlying rewards

net:
  hidden: [64, 64]      # widths of the MLP's layers for vector observations; for images, see `convs`
  activation: tanh      # the MLP's activation: tanh, relu, elu, leaky_relu or silu
  layer_norm: false     # LayerNorm before each of those activations; not in the actor of TD3 and SAC
  convs: [[16, 4, 2], [32, 4, 2], [64, 3, 2]]  # for images: filters, kernel size and stride of each layer
  conv_activation: relu  # the convolutions' activation: relu or leaky_relu
  conv_padding: 0       # zero padding of each convolution, in pixels; limited to half its kernel size
  grid_convs: null      # convolutions for grids too small to count as images, such as [[16, 3, 1]]; null: flatten them
  image_features: 256   # width of the linear layer after the convolutions
  image_layer_norm: false  # LayerNorm between that layer and its activation

encoder:
  _target_: rlrun.nets.encoders.Encoder  # the encoder class, which may be your own; other keys here are its arguments
